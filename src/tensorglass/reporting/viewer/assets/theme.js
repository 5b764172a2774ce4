// Light or dark: the system's choice, until the reader makes one.

const theme = {
  dark: false,
  colours: {},
  listeners: [],

  start() {
    const system = matchMedia("(prefers-color-scheme: dark)");
    system.addEventListener("change", () => this.set(system.matches));
    this.set(system.matches);
  },

  set(dark) {
    this.dark = dark;
    document.documentElement.dataset.theme = dark ? "dark" : "light";
    // A canvas can't read CSS variables.
    const style = getComputedStyle(document.documentElement);
    for (const name of ["text", "muted", "surface", "sunken", "edge", "accent", "upstream", "downstream", "match", "font"]) {
      this.colours[name] = style.getPropertyValue(`--${name}`).trim();
    }
    for (const listener of this.listeners) listener();
  },
};
