import assert from "node:assert/strict";
import { on } from "node:events";
import test from "node:test";
import { Host } from "dormouse-sdk/testing";
import WebSocket from "ws";

test("members persist until the room expires", async (context) => {
  const host = await Host.start(context);
  await host.call("ChatRoom", "lobby", "join", "alice");
  await host.restart();
  assert.deepEqual(await host.call("ChatRoom", "lobby", "join", "bob"), ["alice", "bob"]);
  await host.runNextAlarm();
  assert.deepEqual(await host.call("ChatRoom", "lobby", "join", "carol"), ["carol"]);
});

test("a message is broadcast to every socket after hibernation", async (context) => {
  const host = await Host.start(context);
  const connectUser = async (user) => {
    const socket = new WebSocket(`${host.url}/rooms/lobby?user=${user}`).on("error", () => undefined);
    const messages = on(socket, "message");
    const receiveJson = async () => JSON.parse((await messages.next()).value[0]);
    const { members } = await receiveJson();
    return { socket, receiveJson, members };
  };
  const alice = await connectUser("alice");
  const bob = await connectUser("bob");
  assert.deepEqual(bob.members, ["alice", "bob"]);
  await host.hibernate();
  alice.socket.send("hello");
  for (const { receiveJson } of [alice, bob]) assert.deepEqual(await receiveJson(), { user: "alice", text: "hello" });
});
