// Load the run's data, and start the page.

const SEARCH_PAGE_SIZE = 50;
let run;

function decompressData(base64) {
  const binary = atob(base64);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function startSearch(view) {
  const { rowCount } = run.counts;
  const embeddedCount = view.table.rowCount;
  const scope = embeddedCount < rowCount ? ` This page has ${formatNumber(embeddedCount)} of the ${formatNumber(rowCount)} rows; the rest are only in the result file.` : "";
  const input = getElement("search");
  function runSearch() {
    const query = input.value.trim();
    getElement("found").hidden = !query;
    getElement("report").hidden = Boolean(query);
    getElement("found-items").replaceChildren();
    if (!query) return;
    const { noun, items, drawItem } = view.search(query);
    getElement("found-count").textContent = `${formatCount(items.length, noun)} found.${scope} Esc goes back.`;
    appendPaged(getElement("found-items"), items, SEARCH_PAGE_SIZE, drawItem);
    scrollTo(0, 0);
  }
  input.addEventListener("input", runSearch);
  document.addEventListener("keydown", (event) => {
    if (getElement("conflict").open) return;
    if (event.key === "Escape") {
      input.value = "";
      input.blur();
      runSearch();
    } else if (event.key === "/" && event.target !== input) {
      event.preventDefault();
      input.select();
    }
  });
}

async function startPage() {
  const data = JSON.parse(getElement("run").textContent);
  run = typeof data === "string" ? await decompressData(data) : data;
  const isLink = run.mode === "link";
  const view = isLink ? new LinkView() : new DedupeView();
  if (isLink) {
    drawLinkSummary(run.counts);
  } else {
    drawDedupeSummary(run.counts);
    drawTopSuppliers(run.ranking);
    view.drawClusterLists();
    drawSynonyms(run.synonyms);
  }
  for (const id of ["cluster-lists", "synonyms"]) getElement(id).hidden = isLink;
  drawScores(run.scores);
  getElement("notes").append(...run.notes.map((note) => createElement("li", "", note)));
  getElement("about").hidden = !run.notes.length;
  getElement("close-conflict").addEventListener("click", () => getElement("conflict").close());
  guardButtons();
  new ReviewQueue(view);
  startSearch(view);
  document.body.removeAttribute("aria-busy");
}

startPage();
