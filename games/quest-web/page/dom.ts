// The page's elements. Whatever a player has chosen goes in as text, and never as markup.

export function element<T extends HTMLElement>(id: string, type: new () => T): T {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no ${type.name} #${id}`);
  return found;
}

export function setText(id: string, text: string): void {
  const target = element(id, HTMLElement);
  if (target.textContent !== text) target.textContent = text;
}

/** A canvas's context, once the canvas has a pixel for each of the screen's. */
export function fitCanvas(id: string): CanvasRenderingContext2D {
  const canvas = element(id, HTMLCanvasElement);
  const ratio = Math.min(devicePixelRatio, 2);
  const [width, height] = [Math.round(canvas.clientWidth * ratio), Math.round(canvas.clientHeight * ratio)];
  if (canvas.width !== width || canvas.height !== height) [canvas.width, canvas.height] = [width, height];
  const context = canvas.getContext("2d", { alpha: id !== "scene" });
  if (!context) throw new Error("this browser has no 2D canvas");
  context.resetTransform();
  return context;
}
