// Copies a text, sorts a table by the column that is clicked, and scrolls each wide table to its best entry.
for (const button of document.querySelectorAll("button[data-copy]")) {
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(document.getElementById(button.dataset.copy).textContent);
    document.getElementById("copied").textContent = "Copied.";
  });
}

function sortKey(row, column) {
  const cell = row.cells[column];
  const number = parseFloat(cell.dataset.value ?? cell.textContent.replaceAll(",", ""));
  return Number.isNaN(number) ? cell.textContent : number;
}

for (const heading of document.querySelectorAll("table.sortable th")) {
  const sort = () => {
    const table = heading.closest("table");
    const descending = heading.getAttribute("aria-sort") !== "descending";
    for (const other of table.querySelectorAll("th")) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
    const rows = [...table.tBodies[0].rows].sort((one, other) => {
      const [a, b] = [sortKey(one, heading.cellIndex), sortKey(other, heading.cellIndex)];
      if (typeof a !== typeof b) return typeof a === "number" ? -1 : 1;
      const order = typeof a === "number" ? a - b : a.localeCompare(b);
      return descending ? -order : order;
    });
    table.tBodies[0].append(...rows);
  };
  heading.tabIndex = 0;
  heading.addEventListener("click", sort);
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sort());
}

const best = document.querySelector("#paper a.best");
if (best) {
  const frame = best.closest(".scroll");
  frame.scrollLeft += Math.max(0, best.getBoundingClientRect().right + 8 - frame.getBoundingClientRect().right);
}
