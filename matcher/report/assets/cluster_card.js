// A cluster with its rows, and the controls that correct it.

const VISIBLE_SPELLINGS = 6;
const VISIBLE_IDS = 6;

class ClusterCards {
  selectedRows = new Set(); // the first row of each checked spelling

  constructor(view) {
    this.view = view;
    this.table = view.table;
  }

  /** Spellings that have one of `firstRows` are listed first, and then those with the lowest scores. */
  drawCard(cluster, firstRows = []) {
    const { view, table } = this;
    const { partition } = view;
    const rows = view.getRows(cluster);
    const name = partition.getName(cluster);
    const firstRowSet = new Set(firstRows);
    const getSortKey = (equalRows) => (run.clusters.scoreOfRow[equalRows[0]] ?? 1) - equalRows.some((row) => firstRowSet.has(row));
    const spellings = table.groupBySpelling(rows).sort((left, right) => getSortKey(left) - getSortKey(right));
    const nameWords = [extractWords(name)];
    const cardKey = partition.getRepresentative(cluster);
    const items = drawPaged(`card-${cardKey}`, spellings, VISIBLE_SPELLINGS, (equalRows) =>
      this.drawSpelling(equalRows, spellings.length, nameWords, firstRowSet),
    );
    const omittedCount = partition.getSize(cluster) - rows.length;
    const state = partition.isChanged(cluster) ? createBadge("new", "changed") : createElement("code", "", run.clusters.ids[cluster]);
    return createElement(
      "article",
      "panel cluster",
      createHeading(
        createElement("h3", "", highlightDifferences(name, [])),
        run.amounts && createElement("b", "score", formatAmount(partition.getTotal(cluster))),
      ),
      createElement("p", "hint", `${formatCount(partition.getSize(cluster), "row")} · `, state, this.describeGroup(cluster)),
      partition.unsettledClusters.has(cluster) && createElement("p", "hint warning", "The next run regroups these rows by your decisions."),
      createElement("div", "members", ...items),
      omittedCount > 0 && createHint(`${formatCount(omittedCount, "more row")} of this cluster are only in the result file.`),
      this.drawActions(cluster, spellings, cardKey),
    );
  }

  describeGroup(cluster) {
    const { partition } = this.view;
    if (!run.groups || !this.view.listGroupMates(cluster).length) return null;
    const score = partition.movedGroups.has(cluster) ? null : run.groups.scores[cluster];
    const name = createElement("bdi", "", truncateText(partition.getGroupName(partition.getGroup(cluster))));
    return createElement("span", "", " · group ", name, score < 1 && score !== null && ` (score ${formatScore(score)})`);
  }

  drawSpelling(rows, spellingCount, nameWords, firstRows) {
    const { view, table } = this;
    const [row] = rows;
    const name = table.getName(row);
    const canSplit = spellingCount > 1 && Boolean(name || table.getId(row));
    const checkbox = Object.assign(createElement("input", ""), { type: "checkbox", checked: this.selectedRows.has(row) });
    checkbox.dataset.control = `select-${row}`;
    checkbox.addEventListener("change", () => {
      this.selectedRows[checkbox.checked ? "add" : "delete"](row);
      drawReport();
    });
    const removeButton = createControl(`remove-${row}`, "Remove", () => view.splitRows(rows));
    removeButton.setAttribute("aria-label", `Remove ${truncateText(name)}`);
    const label = createElement(
      "label",
      "",
      canSplit && spellingCount > 2 && checkbox,
      highlightDifferences(name, nameWords),
      rows.length > 1 && createElement("span", "hint", ` ×${formatNumber(rows.length)}`),
      rows.some((other) => view.newRows.has(other)) && createBadge("new", "new"),
    );
    const score = spellingCount > 1 && !view.partition.isChanged(view.getCluster(row)) && formatScore(run.clusters.scoreOfRow[row]);
    const details = [this.drawIds(rows, firstRows), table.drawValues(row), score && createElement("span", "hint", `score ${score}`)];
    return createElement(
      "div",
      "member",
      label,
      createElement("span", "score", run.amounts && spellingCount > 1 && formatAmount(sumAmounts(rows))),
      canSplit ? removeButton : createElement("span", ""),
      createElement("div", "details", ...details),
    );
  }

  /** Only an id distinguishes equal rows, so only a row with an id can be removed by itself. */
  drawIds(rows, firstRows) {
    const { view, table } = this;
    if (!table.idColumn) return null;
    const sortedRows = rows.toSorted((left, right) => firstRows.has(right) - firstRows.has(left));
    const items = drawPaged(`ids-${rows[0]}`, sortedRows, VISIBLE_IDS, (row) => {
      const button = createControl(`row-${row}`, "×", () => view.splitRows([row], true));
      button.title = `Remove row ${table.getId(row)}`;
      button.setAttribute("aria-label", button.title);
      return createElement("span", "row-id", table.drawId(row), rows.length > 1 && button);
    });
    return createElement("div", "values", ...items);
  }

  /** `row` identifies the cluster in later drawings, in which its index may differ. */
  drawActions(cluster, spellings, row) {
    const { view } = this;
    if (!this.table.getName(row) && !this.table.getId(row)) return null;
    if (picker.request) return createElement("div", "actions", picker.drawButton(row));
    const selected = spellings.filter(([first]) => this.selectedRows.has(first));
    const splitButton = createControl(`split-${row}`, "Split off selected", () => {
      for (const [first] of selected) this.selectedRows.delete(first);
      view.splitRows(selected.flat());
    });
    splitButton.disabled = !selected.length || selected.length === spellings.length;
    const isConfirmed = view.partition.constraints.isConfirmed(spellings.map(([first]) => first));
    const startMerge = () =>
      picker.start({
        prompt: `Find the company to merge with “${truncateText(view.partition.getName(cluster))}”.`,
        label: "Merge here",
        canPick: (target) => view.getCluster(target) !== view.getCluster(row),
        submit: (target) => view.mergeClusters(view.getCluster(row), view.getCluster(target)),
      });
    const [groupMate] = run.groups ? view.listGroupMates(cluster) : [];
    function moveOut() {
      view.suppliers.keepOpen(cluster, groupMate);
      view.moveToGroup(cluster, null);
    }
    return createElement(
      "div",
      "actions",
      spellings.length > 1 && (isConfirmed ? createBadge("yes", "confirmed") : createControl(`confirm-${row}`, "Confirm", () => view.confirmCluster(cluster))),
      spellings.length > 2 && splitButton,
      createControl(`merge-${row}`, "Merge with…", startMerge),
      groupMate !== undefined && createControl(`leave-${row}`, "Move out of group", moveOut),
    );
  }
}

/** A control that has the focus can still be scrolled out of view, and must then do nothing. */
function createControl(controlId, label, action) {
  return createButton("small", label, ({ currentTarget }) => {
    const { top, bottom } = currentTarget.getBoundingClientRect();
    if (bottom > 0 && top < innerHeight) action();
    else currentTarget.scrollIntoView({ block: "center" });
  }, controlId);
}

/** The mode in which the user searches for the second cluster of a merge, or for a company to add to a group. */
const picker = {
  request: null, // { prompt, label, canPick(row), submit(row) }

  start(request) {
    this.request = request;
    drawReport();
    getElement("search").focus();
    getElement("search").select();
  },

  stop() {
    const onStop = this.request?.onStop;
    this.request = null;
    onStop?.();
    drawReport();
  },

  drawButton(row) {
    if (!this.request.canPick(row)) return null;
    const button = createControl(`pick-${row}`, this.request.label, () => this.request.submit(row) && this.stop());
    button.classList.add("primary");
    return button;
  },
};
