// Enhances the pages with a loading indicator, confirmations and sign-in links. They also work without it.

const loadingBar = document.querySelector(".loading-bar");
addEventListener("beforeunload", () => (loadingBar.hidden = false));
addEventListener("pageshow", () => (loadingBar.hidden = true));

for (const button of document.querySelectorAll("button[data-confirm]")) {
  button.addEventListener("click", (event) => {
    if (!confirm(button.dataset.confirm)) event.preventDefault();
  });
}

// Fills the caches of the browser and the server, which are slow to build, while the operator reads the page.
const PREFETCH_DELAY_MS = 1000;
for (const link of document.querySelectorAll("a[data-prefetch]")) setTimeout(() => fetch(link.href), PREFETCH_DELAY_MS);

// Going back through the history keeps what was typed into a rejected form.
document.querySelector("[data-back]")?.addEventListener("click", (event) => {
  if (history.length > 1) {
    event.preventDefault();
    history.back();
  }
});

// `poirec serve --demo` prints a link with the key in its fragment, which browsers don't send to a server.
const linkedKey = new URLSearchParams(location.hash.slice(1)).get("key");
if (linkedKey) {
  history.replaceState(null, "", location.pathname + location.search);
  const signInForm = document.getElementById("sign-in");
  if (signInForm) {
    signInForm.elements.key.value = linkedKey;
    signInForm.submit();
  }
}
