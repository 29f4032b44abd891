// The summary, the histogram of scores and the synonyms.

const VISIBLE_SYNONYMS = 12;

function drawSummary(totals, headline, ...sentences) {
  const tiles = totals.map(([label, count]) => createElement("div", "", createElement("dt", "hint", label), createElement("dd", "", formatNumber(count))));
  getElement("totals").replaceChildren(...tiles);
  getElement("trust").replaceChildren(createElement("b", "", headline), " ", [...sentences, describeAppliedDecisions()].filter(Boolean).join(" "));
}

function describeAppliedDecisions() {
  const { yes = 0, no = 0, absent = 0 } = run.decisionCounts;
  const absentText = absent ? ` Another ${formatNumber(absent)} concern rows that are not in this list.` : "";
  return yes + no + absent > 0 && `Decisions in force: ${formatNumber(yes)} same and ${formatNumber(no)} different.${absentText}`;
}

function drawDedupeSummary({ rowCount, clusterCount, mergedClusterCount, questionCount, uncertainMergeCount, uncertainSplitCount, newRowCount }) {
  const mergeCount = rowCount - clusterCount;
  drawSummary(
    [["Rows", rowCount], ["Clusters", clusterCount], ["With duplicates", mergedClusterCount], ["Duplicate rows", mergeCount], ["To review", questionCount]],
    `Of ${formatCount(mergeCount, "merge")}, ${formatNumber(mergeCount - uncertainMergeCount)} confident and ${formatNumber(uncertainMergeCount)} uncertain.`,
    `${formatCount(uncertainSplitCount, "pair")} that stayed apart could be the same company.`,
    newRowCount !== null && `${formatCount(newRowCount, "row")} new since the previous result; questions about new rows come first.`,
    run.hasSeveralCurrencies && "The amounts are in several currencies, so only the totals file shows them.",
  );
}

function drawLinkSummary({ rowCount, statusCounts, questionCount, uncertainMatchCount }) {
  const { match, ambiguous, none } = statusCounts;
  drawSummary(
    [["Queries", rowCount], ["Matched", match], ["Ambiguous", ambiguous], ["Not matched", none], ["To review", questionCount]],
    `Of ${formatCount(match, "match", "matches")}, ${formatNumber(match - uncertainMatchCount)} confident and ${formatNumber(uncertainMatchCount)} uncertain.`,
    `${formatCount(questionCount - run.memberships.length - uncertainMatchCount, "query", "queries")} without a match could have one.`,
  );
}

function drawScores({ threshold, below, above }) {
  const sumCounts = (counts) => sumBy(counts, (count) => count);
  const counts = below.map((count, bin) => count + above[bin]);
  const maxCount = Math.max(...counts);
  getElement("scores-summary").textContent = maxCount
    ? `${formatCount(sumCounts(above), "pair")} at or above the threshold, ${formatNumber(sumCounts(below))} below. Heights are on a square-root scale.`
    : `No pair was close enough to score. The threshold is ${threshold}.`;
  getElement("chart").hidden = !maxCount;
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
  getElement("chart").replaceChildren(createElement("div", "bars", ...bars, marker), createElement("div", "ticks hint", ...ticks));
}

function drawSynonyms({ synonymCount, rows }) {
  if (!synonymCount) return getElement("synonym-items").replaceChildren(createHint("None were learned from this list."));
  const scope = rows.length < synonymCount ? `The most frequent ${formatNumber(rows.length)} of ${formatNumber(synonymCount)}` : "Most frequent first";
  const items = drawPaged("synonyms", rows, VISIBLE_SYNONYMS, ([word, replacement, kind, nameCount]) =>
    createElement(
      "div",
      "synonym",
      createElement("div", "", createElement("bdi", "", truncateText(word)), " → ", createElement("b", "", truncateText(replacement))),
      createHint(`${kind}, ${formatCount(nameCount, "name")}`),
    ),
  );
  const hint = createHint(`${scope}. A synonym generates candidate pairs, and does not merge them by itself.`);
  getElement("synonym-items").replaceChildren(hint, createElement("div", "panel synonyms", ...items));
}
