import "./pages.css";
import { useLayoutEffect } from "preact/hooks";
import { useMe } from "../shell/me";
import { showError } from "../ui/notices";

/** Mounts a page that has not been ported yet. */
export function old(load) {
  return function Old({ id }) {
    const me = useMe();
    useLayoutEffect(() => {
      const visit = new AbortController();
      queueMicrotask(() => {
        const main = document.querySelector("main");
        main.dataset.old = "";
        load().then((page) => page(main, { me, id, signal: visit.signal })).catch(showError);
      });
      return () => visit.abort();
    }, []);
    return null;
  };
}
