// The corrections of a dedupe run as decision lines, its search, and its lists of clusters.

const VISIBLE_CLUSTERS = 4;
const MAX_LISTED_CLUSTERS = 100;

class DedupeView {
  /** `Log` is a subclass of DecisionLog. */
  constructor(Log) {
    this.table = new RowTable(run.tables[0]);
    this.log = new Log([this.table], (lines) => new Constraints(this, lines).conflict);
    this.cards = new ClusterCards(this);
    this.suppliers = new SupplierChart(this);
  }

  /** With `isReset`, rank the listed clusters again. Otherwise they stay in order, so that a corrected card does not move. */
  loadRun(isReset) {
    this.newRows = new Set(run.newRows);
    this.rowsByRunCluster = run.clusters.ids.map(() => []);
    run.clusters.ofRow.forEach((cluster, row) => this.rowsByRunCluster[cluster].push(row));
    if (!isReset) return;
    const { sizes, totals } = run.clusters;
    const getMinScore = (rows) => rows.reduce((score, row) => Math.min(score, run.clusters.scoreOfRow[row] ?? 1), 1);
    const minScores = this.rowsByRunCluster.map(getMinScore);
    const listRows = (isListed, keys) =>
      [...sizes.keys()].filter(isListed).sort((left, right) => keys[left] - keys[right]).slice(0, MAX_LISTED_CLUSTERS).map((cluster) => this.rowsByRunCluster[cluster]);
    this.listedRows = {
      largest: listRows((cluster) => totals || sizes[cluster] > 1, (totals ?? sizes).map((weight) => -weight)),
      weakest: listRows((cluster) => minScores[cluster] < 1, minScores),
    };
  }

  applyLines() {
    if (this.partition?.lines !== this.log.lines) this.partition = new Partition(this);
  }

  getCluster = (row) => this.partition.clusterOfRow[row];
  getRows = (cluster) => this.partition.rowsByCluster[cluster];
  hasRowIn = (reference, cluster) => reference?.rows.some((row) => this.getCluster(row) === cluster);

  /** Refer to `rows` of a cluster, its representative first. */
  referToRows(rows) {
    const representative = this.partition.getRepresentative(this.getCluster(rows[0]));
    // A row that was removed by itself no longer follows its spelling.
    const removedRows = new Set(this.log.listLines().flatMap(({ left, right, isGroup }) => (right || isGroup ? [] : left.rows)));
    return this.table.referToRows(rows, removedRows).sort((left, right) => right.rows.includes(representative) - left.rows.includes(representative) || right.rows.length - left.rows.length);
  }

  referToCluster = (cluster) => this.referToRows(this.getRows(cluster))[0];
  buildMustLinks = ([first, ...others], details) => others.map((other) => createLine("yes", first, other, details));

  // Corrections. Each returns whether it was recorded.

  confirmCluster = (cluster) => submitAction(this.buildMustLinks(this.referToRows(this.getRows(cluster)), { kind: "confirm" }));

  /** A merge replaces the lines of a Remove or Split between its two clusters, and then confirms both to keep them whole. */
  mergeClusters(source, target) {
    const isBetween = ({ left, right }) => [source, target].every((cluster) => this.hasRowIn(left, cluster) || this.hasRowIn(right, cluster));
    const replacedLines = this.log.listLines().filter((line) => isSplitLine(line) && line.right && isBetween(line));
    // A spelling may have rows in a third cluster, for which its line still holds.
    const referToOthers = ({ rows }) => this.table.referToRows(rows.filter((row) => ![source, target].includes(this.getCluster(row))));
    const keptLines = replacedLines.flatMap(({ left, right, kind, time }) => [
      ...referToOthers(left).map((other) => createLine("no", other, right, { kind, time })),
      ...referToOthers(right).map((other) => createLine("no", left, other, { kind, time })),
    ]);
    const references = [source, target].map((cluster) => this.referToRows(this.getRows(cluster)));
    const [first, second] = references.map((side) => side.shift());
    const mustLinks = this.buildMustLinks([first, second, ...(replacedLines.length ? references.flat() : [])], { kind: "merge" });
    return submitAction([...this.protectSplitClusters([source, target]), ...mustLinks, ...keptLines], replacedLines);
  }

  /**
   * A run joins first and divides afterwards. So a yes also reaches the rows that were split from its clusters, where an
   * earlier no could divide them. Return the lines that keep those rows whole.
   */
  protectSplitClusters(clusters) {
    const lines = this.log.listLines().filter(({ answer, right, isGroup }) => answer === "no" && right && !isGroup);
    const listClusters = (line) => listLineRows(line).map(this.getCluster);
    const deniedClusters = new Set(lines.filter((line) => !isSplitLine(line)).flatMap(listClusters));
    const splitLines = lines.filter((line) => isSplitLine(line) && listClusters(line).some((cluster) => clusters.includes(cluster)));
    const lineByCluster = new Map(splitLines.flatMap((line) => listClusters(line).map((cluster) => [cluster, line])));
    return [...lineByCluster]
      .filter(([cluster]) => deniedClusters.has(cluster) && !this.partition.constraints.isConfirmed(this.getRows(cluster)))
      .flatMap(([cluster, { kind, time }]) => this.buildMustLinks(this.referToRows(this.getRows(cluster)), { kind, time }));
  }

  /** Move `rows` to a cluster of their own. With `isSingleRow`, one row leaves the rows that equal it. */
  splitRows(rows, isSingleRow = false) {
    const selectedRows = new Set(rows);
    const selected = this.referToRows(rows);
    const remaining = this.referToRows(this.getRows(this.getCluster(rows[0])).filter((row) => !selectedRows.has(row)));
    const kind = selected.length > 1 ? "split" : "remove";
    // Every pair gets a no, so that a later correction of one spelling cannot reunite the others.
    const cannotLinks = selected.flatMap((left) => (isSingleRow ? [null] : remaining).map((right) => createLine("no", left, right, { kind })));
    const { addedLines, deletedLines } = this.reanchorLines(selectedRows, remaining);
    return submitAction([...cannotLinks, ...this.buildMustLinks(selected, { kind }), ...addedLines], deletedLines);
  }

  /** Earlier decisions about a cluster that name its `leavingRows` continue to hold for the `remaining` references. */
  reanchorLines(leavingRows, remaining) {
    const isLeaving = (row) => leavingRows.has(row);
    const lines = this.log.listLines().filter((line) => !isSplitLine(line) && listLineRows(line).some(isLeaving));
    const replaceSide = ({ answer, left, right, isGroup, time }, reference) =>
      createLine(answer, ...[left, right].map((side) => (side?.rows.some(isLeaving) ? reference : side)), { isGroup, time });
    const groupLines = lines.filter(({ isGroup }) => isGroup);
    const mustLinks = lines.filter(({ answer, isGroup }) => answer === "yes" && !isGroup);
    const remainingRows = new Set(remaining.flatMap(({ rows }) => rows));
    const isExternal = ({ left, right }) => [left, right].some((side) => side && !side.rows.some((row) => isLeaving(row) || remainingRows.has(row)));
    const cannotLinks = lines.filter((line) => line.answer === "no" && !line.isGroup && isExternal(line));
    // A yes through the leaving rows may be all that joins the others.
    const [earlier] = mustLinks;
    return {
      addedLines: [
        ...(earlier ? this.buildMustLinks(remaining, { kind: earlier.kind === "confirm" ? "confirm" : "merge", time: earlier.time }) : []),
        ...cannotLinks.flatMap((line) => remaining.map((reference) => replaceSide(line, reference))).filter(({ key }) => !this.log.lines.has(key)),
        ...groupLines.map((line) => replaceSide(line, remaining[0])),
      ],
      deletedLines: [...mustLinks.filter((line) => !listLineRows(line).every(isLeaving)), ...groupLines],
    };
  }

  /** Put a company into the group of the cluster `target` or, if that is null, into none. */
  moveToGroup(cluster, target) {
    const groupLines = this.log.listLines().filter(({ isGroup }) => isGroup);
    const ownLines = groupLines.filter(({ left }) => this.hasRowIn(left, cluster));
    // The companies that joined the group through this one stay in it.
    const followerLines = groupLines.filter((line) => line.answer === "yes" && this.hasRowIn(line.right, cluster) && !ownLines.includes(line));
    const head = this.listGroupMates(cluster)[0];
    const anchoredLines = followerLines
      .filter(({ left }) => head !== undefined && !this.hasRowIn(left, head))
      .map(({ left, time }) => createLine("yes", left, this.referToCluster(head), { isGroup: true, time }));
    const line = createLine(target === null ? "no" : "yes", this.referToCluster(cluster), target === null ? null : this.referToCluster(target), { isGroup: true });
    return submitAction([line, ...anchoredLines], [...ownLines, ...followerLines]);
  }

  listGroupMates = (cluster) => this.partition.listClusters(this.partition.getGroup(cluster)).filter((other) => other !== cluster);

  buildQuestions = () => run.questions.map((question) => new PairQuestion(this, question));
  describeScope = () => (run.counts.questionCount ? "Most useful first." : "This run has no uncertain pairs.");

  // Search and lists.

  /** Equally good matches are ordered by their cluster's total or size. */
  search(query) {
    const { partition } = this;
    // An id is matched whole: its random letters would otherwise contain any short word.
    const idMatch = this.rowsByRunCluster[run.clusters.ids.findIndex((id) => id.toLowerCase() === query.toLowerCase())] ?? [];
    const getWeight = (row) => partition.getWeight(this.getCluster(row));
    const rows = [idMatch, ...this.table.searchRows(query)].flatMap((tied) => tied.toSorted((left, right) => getWeight(right) - getWeight(left)));
    const rowsByCluster = groupBy(rows, this.getCluster);
    const rowSets = [...rowsByCluster.keys()].map(this.getRows);
    return { label: formatCount(rowSets.length, "cluster"), draw: (listKey, count) => this.drawClusters(listKey, rowSets, count, new Set(rows)) };
  }

  /** Draw the clusters that now contain each set of rows, so that a removed spelling appears next to its old cluster. */
  drawClusters(listKey, rowSets, initialCount, firstRows = new Set()) {
    const drawnClusters = new Set();
    return drawPaged(listKey, rowSets, initialCount, (rows) => {
      const clusters = [...new Set(rows.map(this.getCluster))].filter((cluster) => !drawnClusters.has(cluster));
      const countSpellings = (cluster) => this.table.groupBySpelling(this.getRows(cluster)).length;
      clusters.sort((left, right) => countSpellings(right) - countSpellings(left));
      for (const cluster of clusters) drawnClusters.add(cluster);
      return clusters.map((cluster) => this.cards.drawCard(cluster, this.getRows(cluster).filter((row) => firstRows.has(row))));
    });
  }

  drawSections() {
    drawDedupeSummary(run.counts);
    this.suppliers.draw();
    for (const [id, order, emptyMessage] of [
      ["largest", run.amounts ? "By total amount." : "By number of rows.", "No rows were merged."],
      ["weakest", "By the lowest score of a row.", "No merged row scores under 1."],
    ]) {
      const rowSets = this.listedRows[id];
      const hint = createHint(rowSets.length ? `${order} Marked words are not in the cluster's name.` : emptyMessage);
      getElement(`${id}-items`).replaceChildren(hint, ...this.drawClusters(id, rowSets, VISIBLE_CLUSTERS));
    }
    drawSynonyms(run.synonyms);
  }
}
