/** From an address to a connection, and the token that goes with it. */

import { existsSync, readFileSync } from "node:fs";
import { connect as connectSocket, isIPv4 } from "node:net";
import { homedir } from "node:os";
import { join } from "node:path";
import { env } from "node:process";

import type { Interceptor } from "@connectrpc/connect";
import { Http2SessionManager } from "@connectrpc/connect-node";

const KEEPALIVE = { pingIntervalMs: 60_000 };

export interface Connection {
  session: Http2SessionManager;
  authorize: Interceptor;
}

export function connect(address: string, token?: string): Connection {
  if (address.startsWith("unix:")) {
    const createConnection = () => connectSocket({ path: address.slice("unix:".length) });
    const session = new Http2SessionManager("http://localhost", KEEPALIVE, { createConnection });
    return { session, authorize: bearer() };
  }
  const [, tls, target] = /^(tls:\/\/)?([^/]+:\d+)$/.exec(address) ?? [];
  const url = `${tls ? "https" : "http"}://${target}`;
  if (!target || !URL.canParse(url)) {
    throw new TypeError(`"${address}" is not a gRPC address: use HOST:PORT, tls://HOST:PORT or unix:PATH`);
  }
  const ca = tls && env.ROLLMESH_TLS_CA ? readFileSync(env.ROLLMESH_TLS_CA) : undefined;
  return {
    session: new Http2SessionManager(url, KEEPALIVE, { ca }),
    authorize: bearer(token || env.ROLLMESH_TOKEN || storedToken(new URL(url).hostname)),
  };
}

/** This machine's own token goes to another machine only when its file is named. */
function storedToken(host: string): string | undefined {
  const isLoopback = host === "localhost" || host === "[::1]" || (isIPv4(host) && host.startsWith("127."));
  const usual = join(env.XDG_CONFIG_HOME || join(homedir(), ".config"), "rollmesh", "token");
  const path = env.ROLLMESH_TOKEN_FILE || (isLoopback && usual);
  return path && existsSync(path) ? readFileSync(path, "utf8").trim() : undefined;
}

function bearer(token?: string): Interceptor {
  return (next) => (request) => {
    if (token) request.header.set("authorization", `Bearer ${token}`);
    return next(request);
  };
}
