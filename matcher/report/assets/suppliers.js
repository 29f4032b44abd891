// The chart of the largest totals. A bar opens its group: the companies, and the amounts by source and by `--by` value.

const VISIBLE_SUPPLIERS = 10;
const MAX_SUPPLIERS = 100;
const VISIBLE_COMPANIES = 6;
const VISIBLE_BREAKDOWN_VALUES = 8;

class SupplierChart {
  openRow = null; // a row of the open group

  constructor(view) {
    this.view = view;
  }

  /** Keep the open group open when `cluster` leaves it. */
  keepOpen(cluster, groupMate) {
    const { view } = this;
    if (this.openRow !== null && view.getCluster(this.openRow) === cluster) this.openRow = view.partition.getRepresentative(groupMate);
  }

  draw() {
    getElement("suppliers").hidden = !run.amounts;
    if (!run.amounts) return;
    const { partition } = this.view;
    const { column, currency, total } = run.amounts;
    const largest = partition.listLargestGroups(MAX_SUPPLIERS);
    const maxTotal = Math.max(...largest.map((item) => Math.abs(item.total)));
    getElement("suppliers-scope").textContent = `${run.groups ? "Corporate groups" : "Companies"} by total ${column}. Select a bar to open it.`;
    getElement("grand-total").textContent = `${formatAmount(total)} ${currency}`.trim();
    getElement("supplier-bars").replaceChildren(...drawPaged("suppliers", largest, VISIBLE_SUPPLIERS, (item) => this.drawBar(item, maxTotal)));
  }

  drawBar({ group, total }, maxTotal) {
    const { partition } = this.view;
    const clusters = partition.listClusters(group);
    const row = partition.getRepresentative(clusters[0]);
    const isOpen = this.openRow !== null && clusters.includes(this.view.getCluster(this.openRow));
    const fill = createElement("span", total < 0 ? "below" : "above");
    fill.style.width = `${maxTotal ? (100 * Math.abs(total)) / maxTotal : 0}%`;
    const name = createElement("bdi", "", truncateText(partition.getGroupName(group)));
    const button = createButton("supplier", null, () => {
      this.openRow = isOpen ? null : row;
      drawReport();
    }, `supplier-${row}`);
    button.setAttribute("aria-expanded", isOpen);
    button.append(
      createElement("span", "name", name, clusters.length > 1 && createElement("span", "hint", ` ${formatNumber(clusters.length)}\u00a0companies`)),
      createElement("span", "track", fill),
      createElement("b", "score", formatAmount(total)),
      createElement("span", "share hint", run.amounts.total > 0 && formatShare(total / run.amounts.total)),
    );
    return createElement("li", "", button, isOpen && this.drawGroup(group, clusters, row));
  }

  drawGroup(group, clusters, row) {
    const { view } = this;
    const rows = clusters.flatMap(view.getRows);
    const getGroup = (other) => view.partition.getGroup(view.getCluster(other));
    const startAdding = () =>
      picker.start({
        prompt: `Find the company to add to the group “${truncateText(view.partition.getGroupName(group))}”.`,
        label: "Add to group",
        canPick: (other) => getGroup(other) !== getGroup(row),
        submit: (other) => view.moveToGroup(view.getCluster(other), view.getCluster(row)),
        onStop: () => search.clear(),
      });
    return createElement(
      "div",
      "opened",
      createHeading(
        createElement("div", "", ...run.amounts.breakdowns.map((column) => this.drawBreakdown(column, rows))),
        run.groups && createControl(`add-${row}`, "Add a company…", startAdding),
      ),
      createElement("div", "columns", ...drawPaged(`group-${this.openRow}`, clusters, VISIBLE_COMPANIES, (cluster) => view.cards.drawCard(cluster))),
    );
  }

  drawBreakdown(column, rows) {
    const totals = [...groupBy(rows, (row) => this.view.table.getValue(column, row))].map(([value, part]) => [value, sumAmounts(part)]);
    const items = drawPaged(`breakdown-${column.label}`, totals.sort((left, right) => right[1] - left[1]), VISIBLE_BREAKDOWN_VALUES, ([value, total]) =>
      createElement("span", "value", highlightDifferences(value, []), " ", createElement("b", "score", formatAmount(total))),
    );
    return createElement("div", "values breakdown", createElement("span", "hint", `By ${column.label}`), ...items);
  }
}
