// A cluster with its rows, and the actions that correct it.

const VISIBLE_MEMBERS = 6;
const VISIBLE_IDS = 6;

class ClusterCards {
  selectedMembers = new Set();
  visibleCounts = new Map();
  mergeSource = null;

  constructor(view) {
    this.view = view;
    this.table = view.table;
    getElement("cancel-merge").addEventListener("click", () => this.setMergeSource(null));
    document.addEventListener("keydown", (event) => {
      if (event.key === "Escape" && !getElement("search").value && this.mergeSource !== null) this.setMergeSource(null);
    }, true);
  }

  /** Redraw every card, and return the keyboard focus to the control that had it. */
  redrawCards() {
    for (const card of document.querySelectorAll("article.cluster")) {
      const controlId = card.contains(document.activeElement) && document.activeElement.dataset.control;
      const replacement = this.drawCard(...card.drawArguments);
      card.replaceWith(replacement);
      if (controlId) (replacement.querySelector(`[data-control="${controlId}"]:enabled`) ?? replacement).focus();
    }
  }

  setMergeSource(cluster) {
    this.mergeSource = cluster;
    getElement("merging").hidden = cluster === null;
    if (cluster !== null) getElement("merge-source").textContent = truncateText(this.view.getClusterName(cluster));
    this.redrawCards();
  }

  /** Members that have one of `firstRows` are listed first, and then those with the lowest scores. */
  drawCard(cluster, firstRows = []) {
    const { view, table } = this;
    const name = view.getClusterName(cluster);
    const firstMembers = new Set(firstRows.map((row) => table.memberOfRow[row]));
    const members = view.membersByCluster[cluster].toSorted((left, right) => firstMembers.has(right) - firstMembers.has(left));
    const list = createElement("div", "members");
    const nameWords = [extractWords(name)];
    appendPaged(list, members, 50, (member) => this.drawMember(cluster, member, nameWords, firstRows), {
      initialCount: this.visibleCounts.get(cluster) ?? VISIBLE_MEMBERS,
      onExpand: (count) => this.visibleCounts.set(cluster, count),
    });
    const { sizes, ids, totals } = run.clusters;
    const details = [totals && formatAmount(totals[cluster]), formatCount(sizes[cluster], "row")].filter(Boolean);
    const omittedCount = sizes[cluster] - view.getClusterRows(cluster).length;
    const card = createElement(
      "article",
      "panel cluster",
      createElement(
        "div",
        "spread",
        createElement("h3", "", highlightDifferences(name, [])),
        createElement("span", "hint", `${details.join(" · ")} · `, createElement("code", "", ids[cluster])),
      ),
      list,
      omittedCount > 0 && createHint(`${formatCount(omittedCount, "more row")} of this cluster are only in the result file.`),
      this.drawActions(cluster),
    );
    card.tabIndex = -1;
    card.drawArguments = [cluster, firstRows];
    return card;
  }

  drawMember(cluster, member, nameWords, firstRows) {
    const { view, table } = this;
    const rows = table.rowsByMember[member];
    const name = table.getName(rows[0]);
    const isRemoved = view.constraints.splitMembers.has(member);
    const canSplit = !isRemoved && view.listRemainingMembers(cluster).length > 1 && Boolean(view.referToMember(member));
    const checkbox = Object.assign(createElement("input", ""), { type: "checkbox", checked: this.selectedMembers.has(member) });
    checkbox.dataset.control = `select-${member}`;
    checkbox.addEventListener("change", () => {
      this.selectedMembers[checkbox.checked ? "add" : "delete"](member);
      this.redrawCards();
    });
    const removeButton = this.createControl(`remove-${member}`, "Remove", () => this.splitMembers(cluster, [member]));
    removeButton.setAttribute("aria-label", `Remove ${truncateText(name)}`);
    const label = createElement(
      "label",
      "",
      canSplit && checkbox,
      highlightDifferences(name, nameWords),
      rows.length > 1 && createElement("span", "hint", ` ×${formatNumber(rows.length)}`),
      rows.some((row) => view.newRows.has(row)) && createBadge("new", "new"),
      isRemoved && createBadge("no", "removed"),
    );
    const score = createElement("span", "score", formatScore(run.clusters.memberScores[member]));
    const details = createElement("div", "details", this.drawIds(rows, isRemoved, firstRows), table.drawValues(rows[0]));
    return createElement("div", isRemoved ? "member removed" : "member", label, score, canSplit ? removeButton : createElement("span", ""), details);
  }

  /** Only an id distinguishes equal rows, so only a row with an id can be removed by itself. */
  drawIds(rows, isMemberRemoved, firstRows) {
    const { view, table } = this;
    if (!table.idColumn) return null;
    const { ejectedRows } = view.constraints;
    const canRemove = !isMemberRemoved && rows.filter((row) => !ejectedRows.has(row)).length > 1;
    const list = createElement("div", "values");
    const firstRowSet = new Set(firstRows);
    const sortedRows = rows.toSorted((left, right) => firstRowSet.has(right) - firstRowSet.has(left));
    appendPaged(list, sortedRows, 50, (row) => {
      const id = table.getId(row);
      const button = this.createControl(`row-${row}`, "×", () => view.ejectRow(row));
      button.title = `Remove row ${id}`;
      button.setAttribute("aria-label", button.title);
      const isEjected = ejectedRows.has(row);
      const code = createElement("code", "", truncateText(id));
      return createElement("span", "row-id", isEjected ? createElement("s", "", code) : code, id && canRemove && !isEjected && button);
    }, { initialCount: VISIBLE_IDS });
    return list;
  }

  drawActions(cluster) {
    const { view } = this;
    const members = view.listRemainingMembers(cluster);
    if (!view.referToMember(members[0])) return null;
    const selected = members.filter((member) => this.selectedMembers.has(member));
    const isConfirmed = members.length > 1 && view.isConfirmed(members);
    const confirmButton = this.createControl("confirm", "Confirm", () => view.confirmMembers(members));
    const splitButton = this.createControl("split", "Split off selected", () => this.splitMembers(cluster, selected));
    splitButton.disabled = !selected.length || selected.length === members.length;
    const joinedNames = view.listJoinedClusters(cluster).slice(1).map((other) => view.getClusterName(other));
    return createElement(
      "div",
      "actions",
      members.length > 1 && (isConfirmed ? createBadge("yes", "confirmed") : confirmButton),
      members.length > 2 && splitButton,
      this.drawMergeButton(cluster),
      joinedNames.length > 0 && createBadge("yes", truncateText(`merges with ${joinedNames.join("; ")}`)),
    );
  }

  drawMergeButton(cluster) {
    const source = this.mergeSource;
    if (source === null) return this.createControl("merge", "Merge with…", () => this.setMergeSource(cluster));
    if (source === cluster) return this.createControl("merge", "Cancel merge", () => this.setMergeSource(null));
    const button = this.createControl("merge", "Merge here", () => this.view.mergeClusters(source, cluster) && this.setMergeSource(null));
    button.classList.add("primary");
    return button;
  }

  splitMembers(cluster, members) {
    if (!this.view.splitMembers(cluster, members)) return;
    for (const member of members) this.selectedMembers.delete(member);
    this.redrawCards();
  }

  /** A control that has the focus can still be scrolled out of view, and must then do nothing. */
  createControl(controlId, label, action) {
    const button = createButton("small", label, () => {
      const { top, bottom } = button.getBoundingClientRect();
      if (bottom > 0 && top < innerHeight) action();
      else button.scrollIntoView({ block: "center" });
    });
    button.dataset.control = controlId;
    return button;
  }
}
