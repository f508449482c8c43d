// The rows of the kept result that the chart was drawn from. The server sorts and filters them, and
// gives them to this page alone, so they cost the model no tokens.

const MAX_DOWNLOAD_CHARACTERS = 250_000_000; // A browser's texts end not far above this.

/** The JSON of a tool's result. Throws the tool's error, with its JSON as the cause. */
function answerOf(result) {
  const text = result?.content?.find((block) => block.type === "text")?.text ?? "";
  if (!text.startsWith("{")) throw new Error(text || "The call failed, and the client did not say why.");
  const answer = JSON.parse(text);
  if (result.isError) throw new Error([answer.message, answer.hint].filter(Boolean).join("\n"), { cause: answer });
  return answer;
}

function showResult(given) {
  return askHost("tools/call", { name: "show_result", arguments: given });
}

/** One order and one filter of a result, with the rows that have been fetched so far. */
class View {
  columns = [];
  rows = [];
  matching = 0;
  hasCutValues = false;
  #next = {};

  /** `choices` has `filter`, and may have `sort`, which is a column's place, and `descending`. */
  constructor(result, choices) {
    this.result = result;
    this.choices = choices;
  }

  async #ask(more) {
    return answerOf(await showResult({ result: this.result, window: { ...this.choices, ...more } }));
  }

  /** `onProgress` is told how many rows have been searched, where that takes several calls. */
  async fetchUpTo(count, onProgress) {
    while (this.#next && this.rows.length < count) {
      const answer = await this.#ask(this.#next);
      this.#next = answer.next;
      if (!answer.rows) {
        onProgress(answer.next.start);
        continue;
      }
      this.columns = answer.columns.map(({ name }, place) => ({
        name,
        isNumeric: answer.numeric.includes(place) || this.columns[place]?.isNumeric,
        isMasked: answer.masked.includes(place),
      }));
      this.rows.push(...answer.rows);
      this.matching = answer.matching ?? this.matching;
      this.hasCutValues ||= answer.hasCutValues;
    }
  }

  /** Every matching row as CSV, or an error. `onProgress` is told how many rows have come. */
  async csv(onProgress) {
    const lines = [];
    let unfinished = "";
    let characters = 0;
    for (let next = {}; next; ) {
      const answer = await this.#ask({ ...next, download: true });
      const [first, ...others] = answer.text.split("\n");
      unfinished += first;
      for (const other of others) {
        lines.push(JSON.parse(unfinished));
        unfinished = other;
      }
      characters += answer.text.length;
      if (characters > MAX_DOWNLOAD_CHARACTERS) {
        throw new Error("These rows are too large for a browser. Filter them, or ask for an export.");
      }
      onProgress(Math.max(lines.length - 1, 0));
      next = answer.next;
    }
    const escaped = lines.reduce((sum, [, count]) => sum + count, 0);
    const [header] = lines.shift();
    if (this.choices.sort !== undefined) lines.sort(byKey(this.choices.descending ? -1 : 1));
    // Excel takes a file without the byte order mark for the system's own encoding.
    return { text: `\ufeff${header}${lines.map(([line]) => line).join("")}`, rowCount: lines.length, escaped };
  }
}

/** A key is a rank, and a text or a number's digits in a list. NULL has none, and comes last. */
function byKey(direction) {
  return ([, , leftRank, left], [, , rightRank, right]) => {
    if (left === undefined || right === undefined) return (left === undefined) - (right === undefined);
    if (leftRank !== rightRank) return direction * (leftRank - rightRank);
    return direction * (Array.isArray(left) ? compareNumbers(left[0], right[0]) : compare(left, right));
  };
}

function compare(left, right) {
  return (left > right) - (left < right);
}

/** Numbers can have more digits than JavaScript's do. */
function compareNumbers(left, right) {
  const roughly = compare(Number(left), Number(right));
  if (roughly || left === right) return roughly;
  if (left.endsWith("Infinity") || right.endsWith("Infinity")) {
    const side = (text) => (text.endsWith("Infinity") ? Math.sign(Number(text)) : 0);
    return side(left) - side(right);
  }
  const [a, b] = [left, right].map((text) => text.split("."));
  const scale = Math.max(a[1]?.length ?? 0, b[1]?.length ?? 0);
  const scaled = ([whole, fraction = ""]) => BigInt(whole + fraction.padEnd(scale, "0"));
  return compare(scaled(a), scaled(b));
}

