// Every page reads without this. It adds copying, seeking by a click, and following a run.
"use strict";

for (const button of document.querySelectorAll("[data-copy]")) {
  const source = document.getElementById(button.dataset.copy);
  const label = button.textContent;
  button.hidden = false;
  button.addEventListener("click", async () => {
    let copied = true;
    try {
      await navigator.clipboard.writeText(source.textContent);
    } catch {
      // A page served over plain HTTP has no clipboard, unless it is on this machine.
      source.closest("details")?.setAttribute("open", "");
      getSelection().selectAllChildren(source);
      copied = document.execCommand("copy");
    }
    button.textContent = copied ? "Copied" : "Selected: copy it yourself";
    setTimeout(() => (button.textContent = label), 2000);
  });
}

for (const hearing of document.querySelectorAll(".hearing")) {
  const players = [...hearing.querySelectorAll("audio")];
  const playersOf = (part) => [...(part.closest(".track") ?? hearing).querySelectorAll("audio")];
  const play = (player, second) => {
    player.currentTime = second;
    // It is refused when another click pauses it first.
    player.play().catch(() => {});
  };
  for (const player of players) {
    player.addEventListener("play", () => players.forEach((other) => other !== player && other.pause()));
  }
  for (const button of hearing.querySelectorAll("[data-play]")) {
    button.hidden = false;
    button.addEventListener("click", () => play(playersOf(button)[0], Number(button.dataset.play)));
  }
  for (const plot of hearing.querySelectorAll("[data-seconds]")) {
    const own = playersOf(plot);
    const seconds = Number(plot.dataset.seconds);
    plot.addEventListener("click", (event) => {
      const box = plot.getBoundingClientRect();
      const second = Math.max(0, ((event.clientX - box.left) / box.width) * seconds);
      if (own.length === 1) play(own[0], second);
      else own.forEach((player) => (player.currentTime = second));
    });
    for (const player of own) {
      player.addEventListener("timeupdate", () => {
        const playhead = plot.querySelector(".playhead");
        for (const end of ["x1", "x2"]) playhead.setAttribute(end, `${(100 * player.currentTime) / seconds}%`);
        playhead.classList.add("moved");
      });
    }
  }
}

// The part is replaced by the server's latest. When its key changes, so has the rest of the page.
async function follow(part) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * part.dataset.every));
    const reply = document.hidden ? null : await fetch(location.href).catch(() => null);
    const text = reply?.ok && (await reply.text().catch(() => null));
    if (!text) continue;
    const latest = new DOMParser().parseFromString(text, "text/html").querySelector("[data-live]");
    if (latest?.dataset.live !== part.dataset.live) return location.reload();
    if (latest.innerHTML !== part.innerHTML && !part.contains(document.activeElement)) {
      part.replaceChildren(...latest.childNodes);
    }
  }
}

document.querySelectorAll("[data-live]").forEach(follow);
