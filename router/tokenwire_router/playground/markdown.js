// Sets a reply's code apart as it streams in. All other markdown stays as it was written.

import { element } from "./dom.js";

const OPENING_FENCE = /^(\s*)(`{3,}(?!.*`)|~{3,})/;
const INLINE_CODE = /(?<!`)`([^`]+)`(?!`)/;

/** Writes text into `root` a line at a time, so that only the last line is ever drawn again. */
export class Markdown {
  #root;
  #block = null; // the paragraph or the code that lines are added to
  #fence = null; // the mark and the indent that opened the code
  #line = "";
  #lineNode = null;

  constructor(root) {
    this.#root = root;
  }

  feed(text) {
    for (const piece of text.match(/[^\n]*\n|[^\n]+/g) ?? []) {
      this.#extendLine(piece);
      if (piece.endsWith("\n")) this.endLine();
    }
  }

  /** Only a whole line can be told to be a fence. */
  endLine() {
    const line = this.#line;
    const [, indent, mark] = line.match(OPENING_FENCE) ?? [];
    if (this.#fence ? this.#isClosingFence(line) : mark) {
      this.#lineNode.remove();
      while (this.#block.lastChild?.textContent.trim() === "") this.#block.lastChild.remove();
      if (!this.#block.hasChildNodes()) this.#block.remove();
      this.#fence = this.#fence ? null : { mark, indent: new RegExp(`^\\s{0,${indent.length}}(?=.)`) };
      this.#block = null;
    } else if (!this.#fence && this.#block?.childNodes.length === 1 && !line.trim()) {
      this.#lineNode?.remove(); // a paragraph does not begin with blank lines
    }
    [this.#line, this.#lineNode] = ["", null];
  }

  #isClosingFence(line) {
    const [mark, text] = [this.#fence.mark, line.trim()];
    return text.startsWith(mark) && !text.replaceAll(mark[0], "");
  }

  #extendLine(piece) {
    this.#block ??= this.#root.appendChild(this.#fence ? codeBlock() : element("p", ""));
    this.#lineNode ??= this.#block.appendChild(element("span", ""));
    const isBlankSoFar = !this.#line.trim();
    this.#line += piece;
    if (this.#fence && isBlankSoFar) this.#lineNode.replaceChildren(this.#line.replace(this.#fence.indent, ""));
    else if (!this.#fence && piece.includes("`")) this.#lineNode.replaceChildren(...withInlineCode(this.#line));
    else this.#lineNode.append(piece);
  }
}

function codeBlock() {
  return Object.assign(element("pre", ""), { tabIndex: 0 }); // so that the keyboard can scroll it
}

function withInlineCode(line) {
  return line.split(INLINE_CODE).map((part, index) => (index % 2 ? element("code", "", part) : part));
}
