// Confirming and correcting labels, and saving them with the earlier examples as a CSV file.
const sheet = JSON.parse(document.getElementById("sheet").textContent);
const cards = [...document.querySelectorAll("figure:has(select)")];
const save = document.getElementById("save");
const confirmed = new Set();
let unsaved = false;

// With very many classes, a menu lists them all only once it is used.
function show(card, whole = cards.length * sheet.classes.length < 30000) {
  const query = sheet.queries[card.dataset.row];
  const menu = card.querySelector("select");
  const names = whole || card.dataset.whole ? sheet.classes : query.labels;
  if (whole) card.dataset.whole = "yes";
  if (!card.dataset.whole || menu.length !== names.length) {
    menu.replaceChildren(...names.map((name) => new Option(name, name)));
  }
  for (const option of menu.options) option.selected = query.labels.includes(option.value);
  card.querySelector("input").checked = confirmed.has(query);
}

function change(card, control) {
  const query = sheet.queries[card.dataset.row];
  if (control.matches("select")) query.labels = [...control.selectedOptions].map((x) => x.value);
  confirmed[control.checked === false ? "delete" : "add"](query);
  // A query that is worth labelling has a second card.
  cards.filter((other) => other.dataset.row === card.dataset.row).forEach((other) => show(other));
  document.getElementById("tally").value = `${confirmed.size} confirmed`;
  unsaved = confirmed.size > 0;
  save.disabled = !unsaved;
}

// As in the predictions' own file, an apostrophe keeps a spreadsheet from running a cell.
function quoted(text) {
  const [formula, number] = [`^(?:${sheet.formula})`, `^(?:${sheet.number})$`].map((x) => RegExp(x));
  return `"${formula.test(text) && !number.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function table() {
  const { columns, labelColumns, several } = sheet;
  const all = [...sheet.examples, ...confirmed];
  // If only the examples or only the queries name their task, they are all of that one.
  const onlyTask = all.find((row) => row.task)?.task;
  const key = (row) => JSON.stringify([row.cell, row.task ?? onlyTask]);
  const replaced = new Set([...confirmed].map(key));
  const rows = all.filter((row) => confirmed.has(row) || !replaced.has(key(row)));
  const line = (cell, labels, task) => [cell, ...labels, ...(onlyTask ? [task] : [])].map(quoted).join();
  const cells = (labels) =>
    labelColumns.length
      ? labelColumns.map((name) => (labels.includes(name) ? "1" : "0"))
      : [several ? JSON.stringify(labels) : labels[0]];
  return [
    line(columns.cell, labelColumns.length ? labelColumns : [columns.label], columns.task),
    ...rows.map((row) => line(row.cell, cells(row.labels), row.task ?? onlyTask)),
  ].join("\r\n");
}

for (const card of cards) {
  show(card);
  card.addEventListener("change", (event) => change(card, event.target));
  for (const use of ["pointerenter", "focusin"]) card.addEventListener(use, () => show(card, true));
}

document.getElementById("add")?.addEventListener("submit", (event) => {
  event.preventDefault();
  const name = event.target.label.value.trim();
  if (!sheet.classes.some((old) => old.toLowerCase() === name.toLowerCase())) sheet.classes.push(name);
  cards.forEach((card) => show(card));
  event.target.reset();
});

save.addEventListener("click", () => {
  // The first character tells a spreadsheet that the file is UTF-8.
  const file = new Blob([`\ufeff${table()}\r\n`], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "support.csv" }).click();
  unsaved = false;
});

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
