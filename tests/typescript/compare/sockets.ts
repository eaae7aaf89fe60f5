// The scenarios that need an external HTTP or WebSocket client.

import { on, once } from "node:events";
import WebSocket from "ws";

async function openSocket(url: string, query = "") {
  const socket = new WebSocket(`${url}?${query}`);
  const messages = on(socket, "message");
  const receive = async (): Promise<unknown> => {
    const [data, isBinary] = (await messages.next()).value as [Buffer, boolean];
    return isBinary ? [...data] : data.toString();
  };
  const sendAndReceive = (message: string | Uint8Array) => {
    socket.send(message);
    return receive();
  };
  return { socket, receive, sendAndReceive, greeting: await receive() };
}

type Scenario = (url: string) => Promise<unknown>;

export const aSocketKeepsItsTagsAndAttachment: Scenario = async (url) => {
  const { greeting, sendAndReceive } = await openSocket(url, "user=ada&tag=b&tag=a&tag=b");
  return [greeting, await sendAndReceive("describe"), await sendAndReceive(Uint8Array.of(1, 2, 3))];
};

export const overlappingUpgradesKeepTheirOwnClients: Scenario = async (url) => {
  const clients = await Promise.all([openSocket(url, "user=slow&delay=100"), openSocket(url, "user=quick")]);
  return Promise.all(clients.map(({ sendAndReceive }) => sendAndReceive("describe")));
};

export const aBroadcastIsFilteredByTag: Scenario = async (url) => {
  const red = await openSocket(url, "tag=red");
  const blue = await openSocket(url, "tag=blue");
  for (const message of ["broadcast red", "broadcast blue", "broadcast"]) red.socket.send(message);
  return [await red.receive(), await red.receive(), await blue.receive(), await blue.receive()];
};

export const messagesStartInOrder: Scenario = async (url) => {
  const { sendAndReceive } = await openSocket(url);
  return Promise.all(Array.from({ length: 50 }, () => sendAndReceive("add")));
};

export const theHeartbeatIsAnswered: Scenario = async (url) => (await openSocket(url)).sendAndReceive("ping");

export const theObjectReceivesCloseEvents: Scenario = async (url) => {
  const observer = await openSocket(url);
  const graceful = await openSocket(url, "user=graceful");
  const aborted = await openSocket(url, "user=aborted");
  graceful.socket.close(4000, "bye");
  const first = await observer.receive();
  aborted.socket.terminate();
  return [first, await observer.receive()];
};

export const theObjectClosesASocket: Scenario = async (url) => {
  const { socket } = await openSocket(url);
  socket.send("disconnect");
  const [code, reason] = await once(socket, "close");
  return [code, String(reason), await (await openSocket(url)).sendAndReceive("trace")];
};

export const aBodyStreamsThroughTheStatelessHandler: Scenario = async (url) => {
  const response = await fetch(url, { method: "POST", body: "é".repeat(200_000) });
  return [response.status, (await response.text()) === "É".repeat(200_000)];
};
