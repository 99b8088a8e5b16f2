/** The API's WebSockets: one request, then events and bytes, then one result. */

import { address, cookieEvents } from "./client";
import { ApiError } from "./errors";
import type { Api, PathOption } from "./types";

type Streams = Api["Streams"];

type StreamOptions<R extends keyof Streams> = PathOption<R> & {
  request: Streams[R]["request"];
  /** Aborting it closes the socket, which cancels most work. */
  signal: AbortSignal;
  onEvent?: (event: Api["StreamEvent"]) => void;
  /** Gets each binary message, whose first byte names its channel. */
  onBytes?: (message: Uint8Array) => void;
};

export interface Stream<Result> {
  socket: WebSocket;
  /** It fails with `unreachable` if the connection drops or the signal is aborted. */
  ended: Promise<Result>;
}

export function stream<R extends keyof Streams>(route: R, options: StreamOptions<R>): Stream<Streams[R]["result"]> {
  const { path, request, signal, onEvent, onBytes } = options;
  const socket = new WebSocket(location.origin.replace("http", "ws") + address(route, { path }));
  socket.binaryType = "arraybuffer";
  socket.onopen = () => socket.send(JSON.stringify(request));

  const ended = new Promise<Streams[R]["result"]>((resolve, reject) => {
    // A socket whose peer has vanished takes long to close, so this does not wait for that.
    const end = (): void => {
      signal.removeEventListener("abort", end);
      socket.close();
      reject(new ApiError({ code: "unreachable", message: "The connection was lost." }));
    };
    socket.onclose = end;
    signal.addEventListener("abort", end);
    if (signal.aborted) end();

    socket.onmessage = ({ data }: MessageEvent<string | ArrayBuffer>) => {
      if (typeof data !== "string") return onBytes?.(new Uint8Array(data));
      const event: Api["StreamEvent"] = JSON.parse(data);
      if (event.type === "done") {
        resolve(event.data as Streams[R]["result"]);
      } else if (event.type === "failed") {
        if (event.data.code === "unauthorized") cookieEvents.dispatchEvent(new Event("revoked"));
        reject(new ApiError(event.data));
      } else {
        onEvent?.(event);
      }
    };
  });
  return { socket, ended };
}
