// The clusters and groups of a dedupe run, as the decisions that it has not yet applied will change them.
//
// A correction changes only the clusters that it names, so the page can compute its result. The exceptions are a no
// between two rows of one cluster and a withdrawal, whose results depend on scores that the page does not have.

const getRunCluster = (row) => run.clusters.ofRow[row];

/** What a set of lines implies: the components that a yes joins, the pairs that a no separates, and any conflict. */
class Constraints {
  components = new DisjointSets();
  confirmedRows = new DisjointSets(); // joined by a yes, and not only by the run
  detachedRows = new Set();
  dividedClusters = new Set();
  edgesByNode = new Map();
  separatedComponents = new Set();
  conflict = null;

  constructor(view, lineMap) {
    this.table = view.table;
    const lines = [...lineMap.values()].filter(({ isGroup }) => !isGroup);
    const [mustLinks, cannotLinks] = ["yes", "no"].map((answer) => lines.filter((line) => line.answer === answer));
    this.divideClusters(cannotLinks.filter((line) => !view.log.isApplied(line)));
    for (const line of mustLinks) this.addMustLink(line);
    for (const line of cannotLinks) if (line.right) this.addCannotLink(line);
    if (run.distinctSources.length) this.checkDistinctSources(mustLinks, view.rowsByRunCluster);
  }

  /** A node is a cluster of the run, one spelling of a divided cluster, or one row that was removed or split off. */
  getNode(row) {
    if (this.detachedRows.has(row)) return `row ${row}`;
    const cluster = getRunCluster(row);
    return this.dividedClusters.has(cluster) ? `spelling ${cluster} ${this.table.spellingOfRow[row]}` : `cluster ${cluster}`;
  }

  /** A yes passes through a reference that has no rows, so that one is a node too. */
  getNodes = ({ rows, key }) => (rows.length ? [...new Set(rows.map((row) => this.getNode(row)))] : [`absent ${key}`]);
  getComponent = (row) => this.components.find(this.getNode(row));
  isConfirmed = (rows) => new Set(rows.map((row) => this.confirmedRows.find(row))).size === 1;

  divideClusters(cannotLinks) {
    const removedRows = new Set(cannotLinks.flatMap(({ left, right }) => (right ? [] : left.rows)));
    this.detachedRows = new Set(removedRows);
    for (const { left, right } of cannotLinks.filter((line) => line.right && isSplitLine(line))) {
      const rightClusters = new Set(right.rows.map(getRunCluster));
      const leavingRows = left.rows.filter((row) => !removedRows.has(row) && rightClusters.has(getRunCluster(row)));
      for (const rows of groupBy(leavingRows, getRunCluster).values()) {
        for (const row of rows) {
          this.detachedRows.add(row);
          this.components.union(`row ${rows[0]}`, `row ${row}`);
        }
      }
    }
    for (const { left, right } of cannotLinks.filter((line) => line.right && !isSplitLine(line))) {
      const leftNodes = new Set(this.getNodes(left));
      for (const row of right.rows) if (leftNodes.has(this.getNode(row))) this.dividedClusters.add(getRunCluster(row));
    }
  }

  addMustLink(line) {
    const [first, ...others] = [...this.getNodes(line.left), ...this.getNodes(line.right)];
    for (const node of others) {
      this.components.union(first, node);
      appendToGroup(this.edgesByNode, first, [node, line]);
      appendToGroup(this.edgesByNode, node, [first, line]);
    }
    const rows = listLineRows(line);
    for (const row of rows) this.confirmedRows.union(rows[0], row);
  }

  addCannotLink(line) {
    const rightNodes = new Map(this.getNodes(line.right).map((node) => [this.components.find(node), node]));
    for (const node of this.getNodes(line.left)) {
      const component = this.components.find(node);
      if (rightNodes.has(component)) this.conflict ??= [line, ...this.findPath(node, rightNodes.get(component))];
      for (const other of rightNodes.keys()) this.separatedComponents.add([component, other].sort().join());
    }
  }

  /** No two rows of a distinct source may be in one component. That rule is reported as a line that is `isFixed`. */
  checkDistinctSources(mustLinks, rowsByRunCluster) {
    const { table } = this;
    const clusters = new Set(mustLinks.flatMap(listLineRows).map(getRunCluster));
    const getSource = (row) => table.getValue(table.sourceColumn, row);
    const rows = [...clusters].flatMap((cluster) => rowsByRunCluster[cluster]).filter((row) => run.distinctSources.includes(getSource(row)));
    for (const [first, second] of groupBy(rows, (row) => `${this.getComponent(row)} ${getSource(row)}`).values()) {
      if (second === undefined) continue;
      const rule = createLine("no", table.referToRow(first), table.referToRow(second), { isFixed: true });
      this.conflict ??= [rule, ...this.findPath(this.getNode(first), this.getNode(second))];
    }
  }

  /** Return the must-link lines on a shortest path between two nodes of one component. */
  findPath(start, target) {
    const paths = new Map([[start, []]]);
    for (const [node, path] of paths) {
      if (node === target) return [...new Set(path)];
      for (const [next, line] of this.edgesByNode.get(node) ?? []) if (!paths.has(next)) paths.set(next, [...path, line]);
    }
    return [];
  }

  /** Return true or false if the lines determine whether two rows match, and otherwise undefined. */
  inferAnswer(leftRow, rightRow) {
    if (this.isConfirmed([leftRow, rightRow])) return true;
    const [left, right] = [this.getComponent(leftRow), this.getComponent(rightRow)];
    if (this.separatedComponents.has([left, right].sort().join())) return false;
    // Two rows that only the run has merged remain an open question.
    return left === right && this.getNode(leftRow) !== this.getNode(rightRow) ? true : undefined;
  }
}

/** An unchanged cluster or group keeps its index in the run. The changed ones are numbered after those. */
class Partition {
  unsettledClusters = new Set(); // those that only a run can compute
  movedGroups = new Map(); // by cluster

  constructor(view) {
    this.table = view.table;
    this.lines = view.log.lines;
    this.constraints = new Constraints(view, this.lines);
    this.clusterOfRow = Int32Array.from(run.clusters.ofRow);
    this.rowsByCluster = [...view.rowsByRunCluster];
    const pendingLines = [...this.lines.values()].filter((line) => !view.log.isApplied(line));
    const linesByRelation = groupBy(pendingLines, ({ isGroup }) => isGroup);
    this.moveRows(linesByRelation.get(false) ?? []);
    this.markWithdrawals(view.log.listWithdrawnLines(), linesByRelation.get(false) ?? []);
    if (run.groups) this.moveClusters(linesByRelation.get(true) ?? []);
  }

  moveRows(lines) {
    const { constraints, rowsByCluster } = this;
    const rows = [...new Set(lines.flatMap(listLineRows).map(getRunCluster))].flatMap((cluster) => rowsByCluster[cluster]);
    // A divided cluster is displayed whole.
    const displayed = new DisjointSets();
    const dividedRows = rows.filter((row) => constraints.dividedClusters.has(getRunCluster(row)) && !constraints.detachedRows.has(row));
    for (const row of dividedRows) displayed.union(getRunCluster(row), constraints.getComponent(row));
    const parts = [...groupBy(rows, (row) => displayed.find(constraints.getComponent(row))).values()];
    const isUnchanged = (part) => part.length === rowsByCluster[getRunCluster(part[0])].length && new Set(part.map(getRunCluster)).size === 1;
    for (const part of parts.filter((part) => !isUnchanged(part))) {
      for (const row of part) {
        rowsByCluster[getRunCluster(row)] = [];
        this.clusterOfRow[row] = rowsByCluster.length;
      }
      rowsByCluster.push(part);
    }
    for (const row of dividedRows) this.unsettledClusters.add(this.clusterOfRow[row]);
  }

  /** Other corrections may have relied on a withdrawn one, so it unsettles every cluster that lines connect to its rows. */
  markWithdrawals(withdrawnLines, pendingLines) {
    const companyLines = withdrawnLines.filter(({ isGroup }) => !isGroup);
    if (!companyLines.length) return;
    const connected = new DisjointSets();
    for (const line of this.lines.values()) {
      const clusters = line.isGroup ? [] : listLineRows(line).map(getRunCluster);
      for (const cluster of clusters) connected.union(clusters[0], cluster);
    }
    const findRoot = (row) => connected.find(getRunCluster(row));
    const withdrawnRoots = new Set(companyLines.flatMap(listLineRows).map(findRoot));
    // Without a pending line, the rows are as the run left them.
    const roots = new Set(pendingLines.flatMap(listLineRows).map(findRoot).filter((root) => withdrawnRoots.has(root)));
    this.clusterOfRow.forEach((cluster, row) => roots.has(findRoot(row)) && this.unsettledClusters.add(cluster));
  }

  moveClusters(lines) {
    for (const { answer, left, right } of lines.toSorted((left, right) => (left.time < right.time ? -1 : 1))) {
      if (answer === "withdrawn" || !left.rows.length || right?.rows.length === 0) continue;
      const [cluster, other] = [left, right ?? left].map(({ rows }) => this.clusterOfRow[rows[0]]);
      if (answer === "yes") this.movedGroups.set(cluster, this.getGroup(other));
      else if (this.getGroup(cluster) === this.getGroup(other)) this.movedGroups.set(cluster, run.groups.names.length + cluster);
    }
  }

  isChanged = (cluster) => cluster >= run.clusters.ids.length;
  getSize = (cluster) => run.clusters.sizes[cluster] ?? this.rowsByCluster[cluster].length;
  getTotal = (cluster) => run.clusters.totals[cluster] ?? sumAmounts(this.rowsByCluster[cluster]);
  getWeight = (cluster) => (run.amounts ? this.getTotal(cluster) : this.getSize(cluster));
  getName = (cluster) => run.clusters.names[cluster] ?? this.table.getName(this.getRepresentative(cluster));

  /** Return the row with the canonical name: for a merged cluster that of its largest part, or else the commonest spelling. */
  getRepresentative(cluster) {
    const { representatives, ofRow, sizes } = run.clusters;
    if (!this.isChanged(cluster)) return representatives[cluster];
    const rows = this.rowsByCluster[cluster];
    const candidates = rows.filter((row) => representatives[ofRow[row]] === row);
    if (candidates.length) return maxBy(candidates, (row) => sizes[ofRow[row]]);
    return maxBy(this.table.groupBySpelling(rows), ({ length }) => length)[0];
  }

  /** Without corporate groups, each cluster is a group by itself. */
  getGroup(cluster) {
    if (!run.groups) return cluster;
    return this.movedGroups.get(cluster) ?? run.groups.ofCluster[run.clusters.ofRow[this.getRepresentative(cluster)]];
  }

  /** Return a group's clusters, largest first. */
  listClusters(group) {
    this.groupOfCluster ??= Int32Array.from(this.rowsByCluster, (rows, cluster) => (rows.length ? this.getGroup(cluster) : -1));
    const clusters = [];
    for (let cluster = -1; (cluster = this.groupOfCluster.indexOf(group, cluster + 1)) >= 0; ) clusters.push(cluster);
    return clusters.sort((left, right) => this.getWeight(right) - this.getWeight(left));
  }

  /** Return at most `count` of { group, total }, largest first. */
  listLargestGroups(count) {
    const totals = new Float64Array((run.groups?.names.length ?? 0) + this.rowsByCluster.length).fill(-Infinity);
    this.rowsByCluster.forEach((rows, cluster) => {
      if (!rows.length) return;
      const group = this.getGroup(cluster);
      totals[group] = (totals[group] === -Infinity ? 0 : totals[group]) + this.getTotal(cluster);
    });
    // Sorting the numbers is much faster than sorting every group by them.
    const minTotal = Math.max(totals.toSorted().at(-count) ?? -Infinity, -Number.MAX_VALUE);
    const groups = [];
    totals.forEach((total, group) => total >= minTotal && groups.push({ group, total }));
    return groups.sort((left, right) => right.total - left.total).slice(0, count);
  }

  getGroupName = (group) => run.groups?.names[group] ?? this.getName(this.listClusters(group)[0]);
}

const sumAmounts = (rows) => sumBy(rows, (row) => run.amounts.ofRow[row]);

/** The page ranks spending as positive. `sign` is -1 if the input writes it as negative. */
function formatAmount(amount) {
  const { decimalPlaces, sign } = run.amounts;
  return (sign * amount).toLocaleString("en-US", { minimumFractionDigits: decimalPlaces, maximumFractionDigits: decimalPlaces, signDisplay: "negative" });
}
