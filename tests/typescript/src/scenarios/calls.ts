import { getErrorName, VALUES, type Scenario } from "../subject";

export const argumentsAndResultsKeepTheirTypes: Scenario = async ({ getStub }) => [
  await getStub("a").echo(...VALUES),
  await Promise.all(VALUES.map((value) => getStub("a").echo(value))),
  await getStub("a").echo(),
];

export const anErrorReachesItsCaller: Scenario = ({ getStub }) =>
  getStub("a").addThenFail("throw").catch((error) => [error instanceof RangeError, error.message, error.limit, error.remote]);

export const aMissingMethodFails: Scenario = async ({ getStub }) =>
  (await getErrorName(() => (getStub("a") as unknown as { nothing(): void }).nothing())) !== "no error";

export const namedIds: Scenario = async ({ env: { SUBJECTS } }) => {
  const id = SUBJECTS.idFromName("thé / 😀");
  const [name, text] = await SUBJECTS.get(id).getIdentity();
  await SUBJECTS.get(SUBJECTS.idFromString(id.toString())).add();
  return [id.name, name, text === `${id}`, id.equals(SUBJECTS.idFromName("other")), SUBJECTS.get(id).name, await SUBJECTS.getByName("thé / 😀").getCount()];
};

export const uniqueIds: Scenario = async ({ env: { SUBJECTS } }) => {
  const id = SUBJECTS.newUniqueId();
  const [name, text] = await SUBJECTS.get(id).getIdentity();
  const parsedId = SUBJECTS.idFromString(String(text));
  return [name, /^[0-9a-f]{64}$/.test(`${id}`), id.equals(parsedId), id.equals(SUBJECTS.newUniqueId()), await getErrorName(() => SUBJECTS.idFromString("x"))];
};

export const stringFormOfANamedId: Scenario = ({ env }) => /^[0-9a-f]{64}$/.test(env.SUBJECTS.idFromName("a").toString());

export const variablesAndSecrets: Scenario = ({ env }) => [env.COLOUR, env.KEY.length, Reflect.get(env, "OTHER"), "SUBJECTS" in env];

export const aStubFetches: Scenario = async ({ getStub }) => {
  const response = await getStub("a").fetch("https://anywhere/x?y", { method: "PUT", headers: { "X-Input": "é" }, body: "straße" });
  return [response.status, response.ok, response.headers.get("x-echo"), await response.text(), await getErrorName(() => response.text())];
};
