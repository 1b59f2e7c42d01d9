// Formats a filter as one line of text.

const OPERATOR_SYMBOLS = { eq: "=", in: "in", gt: ">", gte: "≥", lt: "<", lte: "≤" };
const MAX_SHOWN_VALUES = 5;

export function formatFilter(filter, isNested = false) {
  if (filter.not) return `not (${formatFilter(filter.not)})`;
  const { field, ...operands } = filter;
  const parts = field
    ? Object.entries(operands).map(([name, operand]) => `${field} ${OPERATOR_SYMBOLS[name]} ${formatOperand(operand)}`)
    : (filter.and ?? filter.or).map((operand) => formatFilter(operand, true));
  const text = parts.join(filter.or ? " or " : " and ");
  return isNested && parts.length > 1 ? `(${text})` : text;
}

function formatOperand(operand) {
  if (!Array.isArray(operand)) return typeof operand === "object" ? `user’s ${operand.user}` : String(operand);
  const hiddenCount = operand.length - MAX_SHOWN_VALUES;
  return `[${[...operand.slice(0, MAX_SHOWN_VALUES), ...(hiddenCount > 0 ? [`${hiddenCount} more`] : [])].join(", ")}]`;
}
