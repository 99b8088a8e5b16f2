/** An element, as its page describes it. */
interface Picked {
  url: string;
  selector: string;
  markup: string;
  /** Its left, top, width and height, in widths of the window. */
  box: [number, number, number, number];
}
