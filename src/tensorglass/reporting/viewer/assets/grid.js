// A sortable table that builds only the rows in view.
//
// A column has a `name`, `value(row)` to sort by, `cell(row)` to show, a CSS `width`, and may have a `subtitle`, a
// `note`, `numeric` and `ascendingFirst`. `layersOf(row)` links a row to the selection. A row may be a module, and
// `childrenOf(row)` gives the rows that are listed under it.

const GRID_ROW_HEIGHT = 32;
const GRID_ROWS_IN_VIEW = 12;
const COLLATOR = new Intl.Collator("en", { numeric: true });

// NaN is the worst of numbers, so it sorts with the worst end. What is absent always comes last.
function sortRows(rows, column, direction) {
  const worst = column.ascendingFirst ? -Infinity : Infinity;
  const keyed = rows.map((row) => [row, column.value(row)]).map(([row, key]) => [row, Number.isNaN(key) ? worst : key]);
  keyed.sort(([, a], [, b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (column.numeric ? (a > b) - (a < b) : COLLATOR.compare(a, b));
  });
  return keyed.map(([row]) => row);
}

class Grid {
  static made = 0;

  constructor(label, columns, rows, layersOf, childrenOf = () => []) {
    this.id = `grid-${Grid.made++}`;
    Object.assign(this, { layersOf, childrenOf });
    this.head = h("div.grid-head", { role: "row", "aria-rowindex": 1 });
    this.body = h("div.grid-body", { role: "rowgroup" });
    const attributes = { role: "grid", "aria-label": label, tabindex: 0 };
    const events = { onscroll: () => this.draw(), onkeydown: (event) => this.onKey(event) };
    this.element = h("div.grid", { ...attributes, ...events }, this.head, this.body);
    this.unsorted = rows;
    this.setColumns(columns);
    // A table that was taken off the page comes back scrolled to its top.
    new ResizeObserver(() => this.draw()).observe(this.element);
    selection.listeners.push(() => this.markSelected());
  }

  setColumns(columns) {
    this.columns = columns;
    this.sorted = null;
    this.element.style.setProperty(
      "--columns",
      columns.map(({ width }) => `minmax(${width[0]}px, ${width[1]}fr)`).join(" "),
    );
    this.element.style.setProperty("--least-width", `${columns.reduce((sum, { width }) => sum + width[0], 0)}px`);
    const heading = (column) => {
      const text = [h("span", capitalised(column.name)), column.subtitle && h("small", column.subtitle)];
      const button = h("button", { title: column.note || column.name, onclick: () => this.sortBy(column) }, text);
      return h(column.numeric ? "div.number" : "div", { role: "columnheader" }, button);
    };
    setChildren(this.head, columns.map(heading));
    this.setRows(this.unsorted);
  }

  sortBy(column) {
    this.direction = column === this.sorted ? -this.direction : column.numeric && !column.ascendingFirst ? -1 : 1;
    this.sorted = column;
    this.columns.forEach((each, place) => {
      this.head.children[place].ariaSort = each !== column ? null : this.direction > 0 ? "ascending" : "descending";
    });
    this.setRows(this.unsorted);
  }

  setRows(top, scrolled = 0) {
    const listed = (rows) =>
      (this.sorted ? sortRows(rows, this.sorted, this.direction) : rows).flatMap((row) => [
        row,
        ...listed(this.childrenOf(row)),
      ]);
    const [rows, current] = [listed(top), this.rows?.[this.cursor]];
    Object.assign(this, {
      unsorted: top,
      rows,
      cursor: top === this.unsorted && current?.layers ? rows.indexOf(current) : -1,
    });
    this.built = new Map();
    setChildren(this.body, !rows.length && h("p.empty", "No rows"));
    this.body.style.height = `${(rows.length || 3) * GRID_ROW_HEIGHT}px`;
    this.element.ariaRowCount = rows.length + 1;
    this.element.removeAttribute("aria-activedescendant");
    this.element.scrollTop = scrolled;
    this.draw(scrolled && this.element.scrollTop);
  }

  draw(scrolled = this.element.scrollTop) {
    const first = Math.max(0, Math.floor(scrolled / GRID_ROW_HEIGHT) - 6);
    const end = Math.min(this.rows.length, first + GRID_ROWS_IN_VIEW + 14);
    for (const [place, element] of this.built) {
      if (place >= first && place < end) continue;
      element.remove();
      this.built.delete(place);
    }
    for (let place = end - 1; place >= first; place--) {
      if (this.built.has(place)) continue;
      this.built.set(place, this.body.insertBefore(this.buildRow(place), this.built.get(place + 1) ?? null));
    }
    this.markSelected();
  }

  buildRow(place) {
    const cell = (column) =>
      h(column.numeric ? "div.number" : "div", { role: "gridcell" }, column.cell(this.rows[place]));
    const attributes = { role: "row", id: `${this.id}-${place}`, "aria-rowindex": place + 2 };
    const events = { onclick: () => this.moveTo(place), ondblclick: () => this.open() };
    const style = { top: `${place * GRID_ROW_HEIGHT}px` };
    return h("div.grid-row", { ...attributes, ...events, style }, this.columns.map(cell));
  }

  markSelected() {
    const selected = new Set(selection.layers);
    for (const [place, element] of this.built) {
      const row = this.rows[place];
      element.ariaSelected = row.layers
        ? row === selection.module
        : !selection.module && selected.has(this.layersOf(row)[0]);
      element.classList.toggle("cursor", place === this.cursor);
    }
  }

  reveal(place) {
    this.cursor = place;
    const top = this.cursor * GRID_ROW_HEIGHT;
    const room = this.element.clientHeight - this.head.offsetHeight - GRID_ROW_HEIGHT;
    this.element.scrollTop = clamp(this.element.scrollTop, top - room, top);
    this.element.setAttribute("aria-activedescendant", `${this.id}-${this.cursor}`);
    this.draw();
  }

  moveTo(place) {
    this.reveal(clamp(place, 0, this.rows.length - 1));
    const row = this.rows[this.cursor];
    if (row.layers) selection.pickModule(row);
    else if (this.layersOf(row).length) selection.set(this.layersOf(row));
  }

  open() {
    if (this.cursor >= 0 && this.layersOf(this.rows[this.cursor]).length) goTo("graph");
  }

  onKey(event) {
    if (event.target !== this.element || !this.rows.length) return;
    const page = GRID_ROWS_IN_VIEW;
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (event.key in steps) this.moveTo(this.cursor + steps[event.key]);
    else if (event.key === "Enter") this.open();
    else return;
    event.preventDefault();
  }
}
