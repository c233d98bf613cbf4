// What the site's pages need that Sphinx does not give them. See site.css.

// A figure fits the page, and opens at its full size.
function enlargeOnTap(image) {
  const link = Object.assign(document.createElement("a"), { href: image.src, className: "enlarge" });
  image.replaceWith(link);
  link.append(image);
}

// Where a cell spans rows, the next row's first cell is not in the first column.
function markIfWide(table) {
  const frame = table.closest(".output, .table-wrapper");
  if (!frame) return;
  let spanned = 0;
  for (const { cells: [first] } of table.rows) {
    if (!spanned && first?.colSpan === 1) first.classList.add("first-column");
    spanned = (spanned || first?.rowSpan || 1) - 1;
  }
  hintIfWide(frame);
}

// An equation gets its size late, when MathJax has set it. A lone symbol's accent may overhang.
function hintIfWide(frame) {
  const isWide = () => frame.clientWidth > 200 && frame.scrollWidth > frame.clientWidth + 1;
  const mark = () => {
    frame.classList.remove("scrolls"); // the hint changes the width, so measuring with it would flicker
    frame.classList.toggle("scrolls", isWide());
  };
  new ResizeObserver(() => requestAnimationFrame(mark)).observe(frame);
}

// Sphinx quotes from the whole of a page, including what its index leaves out.
function quoteOnlyWhatIsIndexed() {
  const toText = Search.htmlToText;
  Search.htmlToText = (html, anchor) => {
    const page = new DOMParser().parseFromString(html, "text/html");
    page.querySelectorAll(".no-search, summary").forEach((part) => part.remove());
    return toText(page.documentElement.outerHTML, anchor);
  };
}

// A word that a notebook only uses, often in its code, ranks below the manual's account of it.
function rankTheManualFirst() {
  Scorer.score = ([page, , , , score]) => (page.startsWith("notebooks/") ? score / 4 : score);
}

// On the document, so that this runs before Sphinx's own listener starts the search.
document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll("article img:not(a img)").forEach(enlargeOnTap);
  document.querySelectorAll("article table").forEach(markIfWide);
  document.querySelectorAll("article :is(.math.notranslate, .highlight pre)").forEach(hintIfWide);
  if (typeof Search === "undefined") return;
  quoteOnlyWhatIsIndexed();
  rankTheManualFirst();
});
