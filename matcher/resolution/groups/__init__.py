"""Put clusters into corporate groups: "Zentrava LLP" and "Zentrava Consulting" give the group "Zentrava".

`result` is the entry point, and `grouping` has the order of the steps. The trained part reads the names as a
`name_list`, finds their brands in a `prefix_tree`, and joins those groups by their `affiliations`; `inference` applies
the model to both. `knowledge` loads the built-in data. `governments`, `parents` and decisions override the model, and
`group_labels` gives each group its id and name.
"""
