// The first screen of `matcher app`: add files, preview them, choose their columns, and run.

const PROGRESS_INTERVAL_MILLISECONDS = 300;

/**
 * The server sends `setup`: the files with their previews, the definitions of the fields, and the last `choices`.
 * `choices` is { register, options, columns }. Each item of `columns` is { role, byFile }: the column that has that role in each file.
 */
class SetupForm {
  constructor(setup) {
    this.choices = setup.choices;
    this.input = Object.assign(createElement("input", ""), { type: "file", multiple: true, id: "file-input", hidden: true });
    this.input.addEventListener("change", () => this.uploadFiles([...this.input.files]));
    document.addEventListener("dragover", (event) => event.preventDefault());
    document.addEventListener("drop", (event) => {
      event.preventDefault();
      this.uploadFiles([...event.dataTransfer.files]);
    });
    getElement("title").textContent = "Find the same company in your lists";
    getElement("setup").hidden = false;
    this.load(setup);
  }

  /** A column that its file no longer has is forgotten, and a file with no name column gets the inferred one. */
  load(setup) {
    this.setup = setup;
    const { choices } = this;
    if (setup.files.length < 2 || !setup.files.some(({ name }) => name === choices.register)) choices.register = "";
    for (const role of Object.keys(setup.roles)) {
      if (!choices.columns.some((item) => item.role === role)) choices.columns.push({ role, byFile: {} });
    }
    for (const item of choices.columns) {
      const findColumn = (file) => (file.columns.includes(item.byFile[file.name]) ? item.byFile[file.name] : item.role === "name" ? file.nameColumn : "");
      item.byFile = Object.fromEntries(setup.files.map((file) => [file.name, findColumn(file)]));
    }
    this.draw();
  }

  /** Disable the form during `request`. An error is shown under it. */
  async waitFor(message, request) {
    Object.assign(this, { progressMessage: message, error: "" });
    document.body.setAttribute("aria-busy", true);
    this.draw();
    try {
      await request();
    } catch (error) {
      this.error = error.message;
    }
    this.progressMessage = "";
    this.draw();
    document.body.removeAttribute("aria-busy");
    if (this.error) getElement("setup-error").scrollIntoView({ block: "nearest" });
  }

  fetchSetup = async () => this.load(await fetchJson("POST", "setup", this.choices));
  readFiles = () => this.waitFor("Reading…", this.fetchSetup);

  uploadFiles(files) {
    this.input.value = "";
    if (this.progressMessage) return;
    this.waitFor("Reading…", async () => {
      for (const file of files) {
        if (file.size > this.setup.maxUploadBytes) throw new Error(`${file.name} is larger than the limit of ${this.formatUploadLimit()}.`);
        await sendRequest("PUT", `files?name=${encodeURIComponent(file.name)}`, file);
        await this.fetchSetup();
      }
    });
  }

  removeFile(name) {
    this.waitFor("Reading…", async () => {
      await sendRequest("DELETE", `files?name=${encodeURIComponent(name)}`);
      await this.fetchSetup();
    });
  }

  startRun() {
    const columns = this.choices.columns.filter(({ role }) => this.isOffered(this.setup.roles[role]));
    const timer = setInterval(async () => {
      const { message, fraction } = await fetchJson("GET", "progress").catch(() => ({}));
      if (!message || !this.progressMessage) return;
      getElement("progress-message").textContent = `${message}…`;
      if (fraction) getElement("progress-bar").value = fraction;
      else getElement("progress-bar").removeAttribute("value");
    }, PROGRESS_INTERVAL_MILLISECONDS);
    this.waitFor("Starting…", async () => {
      await sendRequest("POST", "run", { ...this.choices, columns }).finally(() => clearInterval(timer));
      showScreen("");
      await new Promise(() => {}); // The form stays disabled until the page is replaced.
    });
  }

  formatUploadLimit = () => `${formatNumber(this.setup.maxUploadBytes / 1e6)} MB`;
  isOffered = ({ jobs }) => jobs.includes(this.choices.register ? "link" : "dedupe");

  draw() {
    const { files, directory, hasResult } = this.setup;
    const dropZone = createElement(
      "div",
      files.length ? "drop-zone" : "drop-zone empty",
      createElement("b", "", files.length ? "Drop more files here" : "Drop your lists here"),
      createButton(files.length ? "" : "primary", "Choose files", () => this.input.click()),
      createElement("p", "hint", `Excel, CSV, JSON or Parquet, up to ${this.formatUploadLimit()} each. They stay on this computer, in `, createElement("code", "", directory), "."),
      this.input,
    );
    const runButton = createButton("primary", this.choices.register ? "Link to the register" : "Find duplicates", () => this.startRun());
    runButton.id = "start";
    const steps = [
      createElement("div", "panel", createElement("h2", "step", "Files"), dropZone, ...files.map((file) => this.drawFile(file))),
      files.length > 0 && this.drawChoices(),
      files.length > 0 && createElement("div", "actions", runButton, hasResult && createButton("", "Back to the last result", () => showScreen(""))),
    ];
    const form = Object.assign(createElement("fieldset", "stack", ...steps), { disabled: Boolean(this.progressMessage) });
    const status = [
      this.progressMessage && Object.assign(createElement("p", "", this.progressMessage), { id: "progress-message", role: "status" }),
      this.progressMessage && Object.assign(createElement("progress", ""), { id: "progress-bar" }),
      this.error && Object.assign(createElement("p", "panel failed", this.error), { id: "setup-error", role: "alert" }),
    ];
    preserveFocus(() => getElement("setup").replaceChildren(form, createElement("div", this.progressMessage ? "panel running" : "", ...status)));
  }

  drawFile({ name, rowCount, columns, rows, notes, error }) {
    const getRole = (column) => this.choices.columns.find(({ role, byFile }) => byFile[name] === column && this.isOffered(this.setup.roles[role]))?.role;
    const drawRow = (tag, values) =>
      createElement("tr", "", ...values.map((value, index) => createElement(tag, getRole(columns[index]) ? "chosen" : "", createElement("bdi", "", truncateText(value)))));
    const removeButton = createButton("small", "Remove", () => this.removeFile(name));
    removeButton.setAttribute("aria-label", `Remove ${name}`);
    const heading = createElement("h3", "", createElement("bdi", "", name), !error && createElement("span", "hint", ` ${formatCount(rowCount, "row")}`), name === this.choices.register && createBadge("new", "register"));
    return createElement(
      "div",
      "file",
      createHeading(heading, removeButton),
      error && createElement("p", "warning", error),
      ...notes.map(createHint),
      !error && createElement("div", "preview", createElement("table", "", drawRow("th", columns), ...rows.map((row) => drawRow("td", row)))),
    );
  }

  drawChoices() {
    const { choices, setup } = this;
    const registerSelect = createSelect("register", { "": "No: find the duplicates in all files", ...Object.fromEntries(setup.files.map(({ name }) => [name, name])) }, choices.register, (name) => {
      choices.register = name;
      this.readFiles();
    });
    const roles = Object.entries(setup.roles).filter(([, definition]) => this.isOffered(definition));
    const fields = groupBy(setup.fields.filter(this.isOffered), ({ isRare }) => isRare);
    const drawFields = (isRare) => createElement("div", "fields", ...fields.get(isRare).map((field) => this.drawField(field)));
    const details = createElement("details", "", createElement("summary", "", "More options"), drawFields(true));
    const errors = [this, ...setup.files].map(({ error }) => error).join();
    details.open = this.isExpanded || fields.get(true).some(({ label }) => errors.includes(`“${label}`));
    details.addEventListener("toggle", () => (this.isExpanded = details.open));
    return createElement(
      "div",
      "panel",
      createElement("h2", "step", "Columns"),
      setup.files.length > 1 && drawLabeled("Link to a register", "Look up each row of your list in one of the files.", registerSelect),
      ...roles.flatMap(([role, definition]) => choices.columns.filter((item) => item.role === role).map((item) => this.drawRole(item, definition))),
      drawFields(false),
      details,
    );
  }

  /** Choosing a column also chooses it in the other files that have it. A repeatable role always has one empty row. */
  drawRole(item, { label, description, isRepeatable }) {
    const { columns } = this.choices;
    const { files } = this.setup;
    const index = columns.indexOf(item);
    const selects = files.map((file) => {
      const options = [["", item.role === "name" ? "Choose a column" : "None"], ...file.columns.map((column) => [column, column])];
      const select = createSelect(`${index} ${file.name}`, options, item.byFile[file.name], (column) => {
        for (const other of files) if (other === file || (!item.byFile[other.name] && other.columns.includes(column))) item.byFile[other.name] = column;
        const isFilled = ({ role, byFile }) => role !== item.role || Object.values(byFile).some(Boolean);
        if (isRepeatable && columns.every(isFilled)) columns.push({ role: item.role, byFile: {} });
        this.load(this.setup);
      });
      select.setAttribute("aria-label", `${label} in ${file.name}`);
      return createElement("label", "", files.length > 1 && createElement("bdi", "hint", file.name), select);
    });
    const isFirst = columns.find(({ role }) => role === item.role) === item;
    return createElement("div", "field", createElement("div", "", createElement("b", "", label), isFirst && createHint(description)), createElement("div", "selects", ...selects));
  }

  drawField({ parameter, label, description, values, isFlag, isForReading }) {
    const { options } = this.choices;
    const setValue = (value) => {
      options[parameter] = value;
      if (isForReading) this.readFiles();
    };
    if (values) return drawLabeled(label, description, createSelect(parameter, { "": "Automatic", ...values }, options[parameter], setValue));
    const input = Object.assign(createElement("input", ""), isFlag ? { type: "checkbox", checked: Boolean(options[parameter]) } : { value: options[parameter] ?? "", placeholder: "Automatic" });
    input.dataset.control = parameter;
    input.addEventListener("change", () => setValue(isFlag ? (input.checked ? "yes" : "") : input.value.trim()));
    return drawLabeled(label, description, input);
  }
}

const drawLabeled = (label, description, control) =>
  createElement("label", "field", createElement("span", "", createElement("b", "", label), description && createElement("span", "hint", description)), createElement("span", "selects", control));

/** `labels` is an object or a list of pairs, from each value to its label. */
function createSelect(controlId, labels, selected, onChange) {
  const entries = Array.isArray(labels) ? labels : Object.entries(labels);
  const select = createElement("select", "", ...entries.map(([value, label]) => new Option(truncateText(label), value)));
  select.value = selected ?? "";
  select.dataset.control = controlId;
  select.addEventListener("change", () => onChange(select.value));
  return select;
}
