setInterval(() => {
  const inUse = document.activeElement.matches("input") || String(getSelection());
  if (!document.hidden && !inUse) location.reload();
}, 5000);
