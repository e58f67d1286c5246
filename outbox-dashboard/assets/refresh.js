// Replaces the page's content every few seconds, and dims it while that fails.
async function refresh() {
  if (!document.hidden) {
    const html = await fetch("overview").then((answer) => answer.text(), () => "");
    const fresh = new DOMParser().parseFromString(html, "text/html").querySelector("main");
    const main = document.querySelector("main");
    if (fresh) main.replaceWith(fresh);
    else main.classList.add("stale");
  }
  setTimeout(refresh, 3000);
}
setTimeout(refresh, 3000);
