// The questions and cluster actions of a dedupe run, as decision lines.

const VISIBLE_CLUSTERS = 4;

class DedupeView {
  constructor() {
    this.table = new RowTable(run.tables[0]);
    this.newRows = new Set(run.newRows);
    this.sharedMembers = new Set(run.clusters.sharedMembers);
    this.membersByCluster = [];
    run.clusters.clusterOfMember.forEach((cluster, member) => (this.membersByCluster[cluster] ??= []).push(member));
    this.questions = run.questions.map((question) => {
      const references = [question.left, question.right].map(this.table.referToRow);
      return { ...question, references, key: createLine(true, ...references).key };
    });
    this.questionsByKey = new Map(this.questions.map((question) => [question.key, question]));
    this.log = new DecisionLog(this.table, this.table, (lines) => this.buildConstraints(lines).conflict);
    this.cards = new ClusterCards(this);
    this.updateConstraints();
    this.log.listeners.push(() => {
      this.updateConstraints();
      this.cards.redrawCards();
    });
  }

  getCluster = (row) => run.clusters.clusterOfMember[this.table.memberOfRow[row]];
  getClusterRows = (cluster) => this.membersByCluster[cluster].flatMap((member) => this.table.rowsByMember[member]);
  getFirstRow = (member) => this.table.rowsByMember[member].find((row) => !this.constraints.ejectedRows.has(row));
  getClusterName = (cluster) =>
    run.clusters.names[cluster] ?? this.table.getName(this.table.rowsByMember[this.membersByCluster[cluster][0]][0]);
  buildConstraints = (lines) => new ClusterConstraints(lines, this.table, this.getCluster, this.getClusterRows);
  findQuestion = (line) => this.questionsByKey.get(line.key);
  isNew = ({ left, right }) => this.newRows.has(left) || this.newRows.has(right);
  listNames = ({ left, right }) => [left, right].map(this.table.getName);

  updateConstraints() {
    this.constraints = this.buildConstraints(this.log.lines);
    this.remainingMembers = new Map();
    this.clustersByComponent = new Map();
    for (const { isMatch, left, right } of this.log.lines.values()) {
      if (!isMatch) continue;
      for (const row of [...left.rows, ...right.rows]) {
        appendToGroup(this.clustersByComponent, this.constraints.getComponent(row), this.getCluster(row));
      }
    }
  }

  listRemainingMembers(cluster) {
    if (!this.remainingMembers.has(cluster)) {
      const members = this.membersByCluster[cluster];
      const remaining = members.filter((member) => !this.constraints.splitMembers.has(member));
      this.remainingMembers.set(cluster, remaining.length ? remaining : members);
    }
    return this.remainingMembers.get(cluster);
  }

  /** Return `cluster`, and then the clusters that decisions join to it. */
  listJoinedClusters(cluster) {
    const row = this.getFirstRow(this.listRemainingMembers(cluster)[0]);
    return [...new Set([cluster, ...(this.clustersByComponent.get(this.constraints.getComponent(row)) ?? [])])];
  }

  /** Refer to a member by its values, unless those also match rows that must be left out. Returns null for a blank row. */
  referToMember(member) {
    const { table } = this;
    const row = this.getFirstRow(member);
    const isPartial = this.sharedMembers.has(member) || table.rowsByMember[member].some((other) => this.constraints.ejectedRows.has(other));
    if (table.getId(row) && (isPartial || !table.getName(row))) return table.referToRow(row);
    return table.getName(row) ? table.referToMember(row) : null;
  }

  isConfirmed = (members) => new Set(members.map((member) => this.constraints.confirmedMembers.find(member))).size === 1;

  buildMustLinks(members) {
    const [first, ...others] = members.map((member) => this.referToMember(member)).filter(Boolean);
    return others.map((other) => createLine(true, first, other));
  }

  confirmMembers = (members) => submitAction(this.log, this.buildMustLinks(members));
  ejectRow = (row) => submitAction(this.log, [createLine(false, this.table.referToRow(row), null, { isSplit: true })]);
  mergeClusters = (...clusters) => submitAction(this.log, this.buildMustLinks(clusters.map((cluster) => this.listRemainingMembers(cluster)[0])));

  /** Move `members` to a cluster of their own. This replaces any yes between them and the rest of `cluster`. */
  splitMembers(cluster, members) {
    const selected = new Set(members);
    const others = this.listRemainingMembers(cluster).filter((member) => !selected.has(member));
    const otherReferences = others.map((member) => this.referToMember(member)).filter(Boolean);
    const references = members.map((member) => this.referToMember(member));
    // With the must-links, these lines separate every selected member from every other one.
    const cannotLinks = [
      ...otherReferences.map((other) => createLine(false, references[0], other, { isSplit: true })),
      ...references.slice(1).map((reference) => createLine(false, reference, otherReferences[0], { isSplit: true })),
    ];
    const isSelected = (row) => selected.has(this.table.memberOfRow[row]);
    const crossingKeys = [...this.log.lines.values()]
      .filter(({ isMatch, left, right }) => {
        const rows = isMatch ? [...left.rows, ...right.rows].filter((row) => this.getCluster(row) === cluster) : [];
        return rows.some(isSelected) && !rows.every(isSelected);
      })
      .map((line) => line.key);
    return submitAction(this.log, [...this.buildMustLinks(members), ...cannotLinks], crossingKeys);
  }

  describeScope() {
    const { questionCount } = run.counts;
    if (!questionCount) return "This run has no uncertain pairs.";
    const scope = this.questions.length < questionCount ? `The first ${formatNumber(this.questions.length)} of ${formatNumber(questionCount)}` : "Most useful first";
    return `${scope}. Are these the same company?`;
  }

  getAnswer({ key, left, right }) {
    const line = this.log.lines.get(key);
    const isMatch = line?.isMatch ?? this.constraints.inferAnswer(left, right);
    if (isMatch === undefined) return null;
    const label = isMatch ? "same" : "different";
    return { className: isMatch ? "yes" : "no", label: line ? label : `${label} (implied)` };
  }

  buildAnswer({ references }, choice) {
    return typeof choice === "string" ? [[createLine(choice === "yes", ...references)]] : null;
  }

  listDetails = ({ score, isMerged }) => [`score ${formatScore(score)}`, isMerged ? "merged in this run" : "kept apart in this run"];

  drawQuestion({ left, right, reason }) {
    const { table } = this;
    function drawSide(row, other) {
      const name = highlightDifferences(table.getName(row), [extractWords(table.getName(other))]);
      return createElement("div", "", createElement("div", "names", name), table.drawId(row), table.drawValues(row, table, other));
    }
    return [createElement("div", "sides", drawSide(left, right), drawSide(right, left)), createElement("p", "reason", reason)];
  }

  /** The whole clusters that the answer affects. */
  drawContext({ left, right }) {
    const drawSide = (row) =>
      createElement("div", "", ...this.listJoinedClusters(this.getCluster(row)).map((cluster) => this.cards.drawCard(cluster, [row])));
    if (this.getCluster(left) === this.getCluster(right)) {
      return [createHint("Both rows are in this cluster. Different splits it."), this.cards.drawCard(this.getCluster(left), [left, right])];
    }
    return [createHint("Same joins these clusters, with all their rows."), createElement("div", "columns", drawSide(left), drawSide(right))];
  }

  search(query) {
    const rowsByCluster = new Map();
    // An id is matched whole: its random letters would otherwise contain any short word.
    const cluster = run.clusters.ids.findIndex((id) => id.toLowerCase() === query.toLowerCase());
    if (cluster >= 0) rowsByCluster.set(cluster, []);
    for (const row of this.table.searchRows(query)) appendToGroup(rowsByCluster, this.getCluster(row), row);
    return { noun: "cluster", items: [...rowsByCluster], drawItem: (item) => this.cards.drawCard(...item) };
  }

  drawClusterLists() {
    const { largest, weakest, totals } = run.clusters;
    if (totals) getElement("largest").querySelector("h2").textContent = "Largest clusters by amount";
    for (const [id, clusters, order, emptyMessage] of [
      ["largest", largest, totals ? "By total amount." : "By number of rows.", "No rows were merged."],
      ["weakest", weakest, "By the lowest score of a row.", "No merged row scores under 1."],
    ]) {
      getElement(id).append(createHint(clusters.length ? `${order} Marked words are not in the cluster's name.` : emptyMessage));
      appendPaged(getElement(id), clusters, 10, (cluster) => this.cards.drawCard(cluster), { initialCount: VISIBLE_CLUSTERS });
    }
  }
}
