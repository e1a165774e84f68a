// Apart from the other scripts, so that it runs before anything is painted.
if (localStorage.theme) document.documentElement.dataset.theme = localStorage.theme;
