// The summary, the charts, the notes and the synonyms.

function drawTotals(totals) {
  for (const [label, count] of totals) {
    getElement("totals").append(createElement("div", "", createElement("dt", "hint", label), createElement("dd", "", formatNumber(count))));
  }
}

function describeAppliedDecisions() {
  const { yes = 0, no = 0, absent = 0 } = run.decisionCounts;
  if (!(yes + no + absent)) return "No earlier decisions are in force.";
  const absentText = absent ? ` Another ${formatNumber(absent)} concern rows that are not in this list.` : "";
  return `Earlier decisions in force: ${formatNumber(yes)} same and ${formatNumber(no)} different.${absentText}`;
}

function drawDedupeSummary({ rowCount, clusterCount, mergedClusterCount, questionCount, uncertainMergeCount, newRowCount }) {
  const mergeCount = rowCount - clusterCount;
  drawTotals([
    ["Rows", rowCount],
    ["Clusters", clusterCount],
    ["Clusters of two or more", mergedClusterCount],
    ["Duplicate rows", mergeCount],
    ["Pairs to review", questionCount],
  ]);
  getElement("trust").append(
    createElement("b", "", `Of ${formatCount(mergeCount, "merge")}, ${formatNumber(mergeCount - uncertainMergeCount)} confident and ${formatNumber(uncertainMergeCount)} uncertain. `),
    `${formatCount(questionCount - uncertainMergeCount, "pair")} that stayed apart could be the same company. `,
    newRowCount === null ? "" : `${formatCount(newRowCount, "row")} new since the previous result; questions about new rows come first. `,
    describeAppliedDecisions(),
  );
}

function drawLinkSummary({ rowCount, statusCounts, questionCount, uncertainMatchCount }) {
  const { match, ambiguous, none } = statusCounts;
  drawTotals([["Queries", rowCount], ["Matched", match], ["Ambiguous", ambiguous], ["Not matched", none], ["Queries to review", questionCount]]);
  getElement("trust").append(
    createElement("b", "", `Of ${formatCount(match, "match", "matches")}, ${formatNumber(match - uncertainMatchCount)} confident and ${formatNumber(uncertainMatchCount)} uncertain. `),
    `${formatCount(questionCount - uncertainMatchCount, "query", "queries")} without a match could have one. `,
    describeAppliedDecisions(),
  );
}

function drawTopSuppliers(ranking) {
  if (!ranking) return;
  getElement("suppliers").hidden = false;
  getElement("suppliers-scope").append(`${ranking.isGrouped ? "Corporate groups" : "Companies"} by total ${ranking.column}.`);
  const maxTotal = Math.max(...ranking.items.map(([, total]) => Math.abs(total)));
  for (const [name, total] of ranking.items) {
    const bar = createElement("div", total < 0 ? "below" : "above");
    bar.style.width = `${maxTotal ? (100 * Math.abs(total)) / maxTotal : 0}%`;
    const label = createElement("div", "spread", createElement("bdi", "", truncateText(name)), createElement("span", "score", formatAmount(total)));
    getElement("supplier-bars").append(createElement("li", "", label, bar));
  }
}

function drawScores({ threshold, below, above }) {
  const sumCounts = (counts) => counts.reduce((total, count) => total + count, 0);
  const counts = below.map((count, bin) => count + above[bin]);
  const maxCount = Math.max(...counts);
  if (!maxCount) {
    getElement("scores-summary").append(`No pair was close enough to score. The threshold is ${threshold}.`);
    getElement("chart").hidden = true;
    return;
  }
  getElement("scores-summary").append(
    `${formatCount(sumCounts(above), "pair")} at or above the threshold, ${formatNumber(sumCounts(below))} below. Heights are on a square-root scale.`,
  );
  const bars = counts.map((count, bin) => {
    const bar = createElement("div", "bar");
    bar.title = `${formatScore(bin / counts.length)} to ${formatScore((bin + 1) / counts.length)}: ${formatCount(count, "pair")}`;
    for (const [side, sideCount] of [["above", above[bin]], ["below", below[bin]]]) {
      if (!sideCount) continue;
      const part = createElement("div", side);
      part.style.height = `${(100 * Math.sqrt(count / maxCount) * sideCount) / count}%`;
      bar.append(part);
    }
    return bar;
  });
  const marker = createElement("div", threshold > 0.5 ? "threshold high" : "threshold", createElement("span", "", `threshold ${threshold}`));
  marker.style.left = `${100 * threshold}%`;
  const ticks = ["0", "0.2", "0.4", "0.6", "0.8", "1"].map((tick) => createElement("span", "", tick));
  getElement("chart").append(createElement("div", "bars", ...bars, marker), createElement("div", "ticks hint", ...ticks));
}

function drawSynonyms({ synonymCount, rows }) {
  if (!synonymCount) return getElement("synonyms").append(createHint("None were learned from this list."));
  const scope = rows.length < synonymCount ? `The most frequent ${formatNumber(rows.length)} of ${formatNumber(synonymCount)}` : "Most frequent first";
  const list = createElement("div", "panel synonyms");
  appendPaged(list, rows, 24, ([word, replacement, kind, nameCount]) =>
    createElement(
      "div",
      "synonym",
      createElement("div", "", createElement("bdi", "", truncateText(word)), " → ", createElement("b", "", truncateText(replacement))),
      createHint(`${kind}, ${formatCount(nameCount, "name")}`),
    ),
  );
  getElement("synonyms").append(createHint(`${scope}. A synonym generates candidate pairs, and does not merge them by itself.`), list);
}
