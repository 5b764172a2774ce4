// Turns a cell and its unit into text.

const ABSENT = "\u2013";
const DOT = " \u00b7 ";
const PREFIXES = ["", "k", "M", "G", "T", "P"];
const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });

function significant(value) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size && size < 1e-3)) return Number(value.toPrecision(3)).toExponential().replace("e+", "e");
  if (Number.isInteger(value) || size >= 1000) return WHOLE.format(value);
  // A cosine of 0.99997 must not read as 1.
  const digits = size > 0.99 && size < 1 ? Math.min(9, 1 - Math.floor(Math.log10(1 - size))) : 3;
  return String(Number(value.toPrecision(digits)));
}

function scaled(value, units, first = 1) {
  let [amount, step] = [value / first, 0];
  for (; Math.abs(amount) >= 999.5 && step < units.length - 1; step++) amount /= 1000;
  return `${significant(amount)} ${units[step]}`;
}

function formatCell(value, unit = "") {
  if (value == null) return ABSENT;
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (typeof value === "string") return value;
  if (Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return `${value < 0 ? "-" : ""}\u221e${unit === "dB" ? " dB" : ""}`;
  if (unit === "s") return value ? scaled(value, ["ns", "\u00b5s", "ms", "s"], 1e-9) : "0 s";
  if (["B", "B/s", "FLOP", "FLOP/s"].includes(unit))
    return scaled(
      value,
      PREFIXES.map((prefix) => prefix + unit),
    );
  if (unit === "share" && value > 0 && value < 0.001) return "<0.1%";
  if (unit === "share" && value > 0.999 && value < 1) return ">99.9%";
  if (unit === "share") return `${significant(Number((value * 100).toPrecision(12)))}%`;
  if (unit === "x") return `${significant(value)}\u00d7`;
  return unit ? `${significant(value)} ${unit}` : significant(value);
}

function counted(count, noun) {
  return `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function capitalised(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

// "float32[1, 64], int64[]" as "1x64, scalar".
function shapeText(type) {
  const shapes = [...type.matchAll(/\[([^\]]*)\]/g)].map(
    ([, sizes]) => sizes.replace(/, ?(?![^(]*\))/g, "\u00d7") || "scalar",
  );
  return shapes.join(", ");
}
