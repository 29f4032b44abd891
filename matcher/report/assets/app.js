// The report in `matcher app`: each action goes to the server, which saves it and answers with the new result.

/** Paths are relative, so they keep the token that is in the page's address. Throws an Error with a message for the user. */
async function sendRequest(method, path, body) {
  const options = { method, body: body instanceof Blob ? body : JSON.stringify(body) };
  const response = await fetch(location.pathname.replace(/\/?$/, "/") + path, options).catch(() => {
    throw new Error("The app does not answer. Start it again, and open the new address that it prints.");
  });
  if (response.ok) return response;
  if (response.status === 401) throw new Error("The app was started again. Open the new address that it printed.");
  throw new Error((await response.json()).error);
}

const fetchJson = async (method, path, body) => (await sendRequest(method, path, body)).json();

/** An action is shown at once as the report file would show it, until the server's result replaces that. */
class AppLog extends DecisionLog {
  history = []; // the inverse of each action
  requestCount = 0;
  lastRequest = Promise.resolve();

  start() {
    addEventListener("beforeunload", (event) => this.requestCount && event.preventDefault());
  }

  canUndo = () => this.history.length > 0;
  describeStatus = () => (this.requestCount ? "Saving…" : `Decisions are saved in ${run.app.decisionsFile}`);

  saveAction(action) {
    const keys = [...action.deletedKeys, ...action.lines.map(({ key }) => key)];
    const lines = keys.filter((key) => this.lines.has(key)).map((key) => ({ ...this.lines.get(key) }));
    this.history.push({ action, description: this.describeAction(action), inverse: { time: action.time, lines, deletedKeys: keys } });
    this.sendAction(action);
  }

  undoAction() {
    const { action, description, inverse } = this.history.pop();
    this.sendAction(inverse);
    return { lines: action.lines, description };
  }

  sendAction(action) {
    this.setActions([...this.actions, action]);
    this.enqueueRequest(false, async () => {
      const keys = new Set([...action.deletedKeys, ...action.lines.map(({ key }) => key)]);
      const deletedRows = this.runLines.filter(({ key }) => keys.has(key)).map(({ rowIndex }) => rowIndex);
      const [header, ...rows] = this.formatRows(action.lines, queue.findScore);
      try {
        return await fetchJson("POST", "decisions", { revision: run.app.revision, deletedRows, header, rows });
      } catch (error) {
        this.history = this.history.filter((entry) => entry.action !== action);
        throw error;
      } finally {
        this.actions = this.actions.filter((other) => other !== action);
      }
    });
  }

  /** Requests run in order, since each refers to the result of the one before. `request` returns the changed part of `run`. */
  enqueueRequest(isReset, request) {
    this.requestCount++;
    document.body.setAttribute("aria-busy", true);
    this.lastRequest = this.lastRequest.then(async () => {
      try {
        Object.assign(run, await request());
      } catch (error) {
        showNotice(`Not saved. ${error.message}`, true);
      }
      if (--this.requestCount === 0) document.body.removeAttribute("aria-busy");
      loadRun(isReset);
      drawThreshold(run.scores.threshold);
    });
  }

  download() {
    const dialog = getElement("downloads");
    const status = createElement("p", "hint");
    status.role = "status";
    async function downloadTable(fileName) {
      status.textContent = `Preparing ${fileName}…`;
      try {
        await view.log.lastRequest;
        saveBlob(await (await sendRequest("GET", `download/${fileName}?revision=${run.app.revision}`)).blob(), fileName);
        status.textContent = "";
      } catch (error) {
        status.replaceChildren(createElement("span", "warning", error.message));
      }
    }
    const items = run.app.downloads.map(({ name, label, description }) => {
      const buttons = [["xlsx", "Excel"], ["csv", "CSV"]].map(([extension, format]) => {
        const button = createButton("small", format, () => downloadTable(`${name}.${extension}`));
        button.setAttribute("aria-label", `${label} as ${format}`);
        return button;
      });
      return createElement("li", "spread", createElement("div", "", createElement("b", "", label), createHint(description)), createElement("div", "actions", ...buttons));
    });
    const command = createElement("pre", "", run.app.command);
    command.id = "command";
    const copyButton = createButton("small", "Copy", () => navigator.clipboard.writeText(command.textContent).then(() => (copyButton.textContent = "Copied")));
    dialog.replaceChildren(
      createHeading(createElement("h2", "", "Download"), createButton("small", "Close", () => dialog.close())),
      createElement("ul", "lines", ...items),
      status,
      createHeading(createElement("h3", "", "Repeat this run in a batch"), copyButton),
      createHint("In the directory where the app was started, this command gives the same result, with your decisions."),
      command,
    );
    dialog.showModal();
  }
}

function drawThreshold(threshold) {
  getElement("threshold").value = getElement("threshold-value").value = threshold;
}

async function startApp() {
  const fetchOrReport = (path) => fetchJson("GET", path).catch((error) => showNotice(error.message, true));
  const setup = await fetchOrReport("setup");
  const result = setup?.hasResult && location.hash !== "#setup" && (await fetchOrReport("result"));
  if (!result) return setup && new SetupForm(setup);
  startReport(result, AppLog);
  getElement("save-object").hidden = true;
  getElement("change-setup").hidden = getElement("threshold-field").hidden = false;
  getElement("change-setup").addEventListener("click", () => showScreen("#setup"));
  const slider = getElement("threshold");
  drawThreshold(run.scores.threshold);
  slider.addEventListener("input", () => drawThreshold(slider.value));
  slider.addEventListener("change", () => {
    const threshold = slider.valueAsNumber;
    view.log.enqueueRequest(true, () => fetchJson("POST", "threshold", { revision: run.app.revision, threshold }));
    drawReport();
  });
}

/** Reload the page with the setup form for "#setup", or with the result for "". */
function showScreen(hash) {
  history.replaceState(null, "", location.pathname + hash);
  history.scrollRestoration = "manual";
  location.reload();
}
