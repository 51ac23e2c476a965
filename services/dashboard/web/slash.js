// A proxy that strips `/ops` hides from the server that the address lacks its slash, without which
// every relative link would miss. Both pages have this inline, since a file could not be found.
if (document.documentElement.dataset.root === "./" && !location.pathname.endsWith("/")) {
  location.replace(`${location.origin}${location.pathname}/${location.search}${location.hash}`);
}
