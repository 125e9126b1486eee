// Keeps rows from moving under a pointer or a finger.

const AIMING_MS = 3000; // after a movement, a click may be on its way, so nothing moves
const READING_MS = 60_000; // then rows may come and go, but keep their order. Later, the mouse was just left there

/** Gives a function from the places that rows should have to those that they get. A place is `{ key, section }`. */
export function steadyWithin(area, released) {
  let movedAt = -Infinity;
  let shown = [];
  const moved = () => (movedAt = performance.now());
  area.addEventListener("pointermove", moved);
  area.addEventListener("pointerdown", moved);
  area.addEventListener("pointerleave", ({ pointerType }) => {
    // A finger "leaves" whenever it lifts, and the next tap may be coming.
    movedAt = pointerType === "touch" ? performance.now() : -Infinity;
    released();
  });
  return (wanted) => {
    const stillMs = performance.now() - movedAt;
    if (stillMs < AIMING_MS) return shown;
    const reading = stillMs < READING_MS && area.matches(":hover") && matchMedia("(hover: hover)").matches;
    return (shown = reading ? inEarlierOrder(wanted, shown) : wanted);
  };
}

/** Running families keep their order, and newcomers follow them. */
function inEarlierOrder(wanted, shown) {
  const ranks = new Map(shown.filter((place) => place.section === "running").map((place, rank) => [place.key, rank]));
  const rank = (place) => (place.section === "running" ? (ranks.get(place.family) ?? ranks.size) : -1);
  return wanted.toSorted((one, other) => rank(one) - rank(other));
}
