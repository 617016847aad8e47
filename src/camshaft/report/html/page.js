const words = new Intl.Collator(undefined, { numeric: true });

function compare(a, b) {
  return "rank" in a.dataset
    ? a.dataset.rank - b.dataset.rank
    : words.compare(a.textContent, b.textContent);
}

for (const listing of document.querySelectorAll(".listing")) {
  const body = listing.querySelector("tbody");
  const rows = [...body.rows];
  const headings = listing.querySelectorAll("th");

  // Figures start with the largest, and words with A. A third click puts the rows back.
  for (const heading of headings) {
    const turns = heading.matches(".n") ? ["descending", "ascending"] : ["ascending", "descending"];
    heading.addEventListener("click", () => {
      const order = turns[turns.indexOf(heading.ariaSort) + 1] ?? null;
      for (const other of headings) other.ariaSort = other === heading ? order : null;
      const sign = { ascending: 1, descending: -1 }[order] ?? 0;
      const cell = (row) => row.cells[heading.cellIndex];
      body.replaceChildren(...[...rows].sort((a, b) => sign * compare(cell(a), cell(b))));
    });
  }

  listing.querySelector("input")?.addEventListener("input", ({ target }) => {
    const wanted = target.value.toLowerCase().split(/\s+/).filter(Boolean);
    for (const row of rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.hidden = !wanted.every((word) => text.includes(word));
    }
    const left = rows.filter((row) => !row.hidden).length;
    listing.querySelector("output").value = wanted.length ? `${left} of ${rows.length} rows` : "";
  });
}
