import * as alarms from "./scenarios/alarms";
import * as calls from "./scenarios/calls";
import * as gates from "./scenarios/gates";
import * as keys from "./scenarios/keys";
import * as sql from "./scenarios/sql";
import * as web from "./scenarios/web";
import { SubjectBase, formatValue, type Scenario } from "./subject";

export { Typed } from "./typed";

const SCENARIOS: Record<string, Scenario> = { ...alarms, ...calls, ...gates, ...keys, ...sql, ...web };

export class Subject extends SubjectBase {
  async run(scenario: string, mockUrl: string): Promise<string> {
    const getStub = (name: string) => this.env.SUBJECTS.getByName(`${scenario}/${name}`);
    return formatValue(await SCENARIOS[scenario]({ ctx: this.ctx, storage: this.ctx.storage, env: this.env, self: this, getStub, mockUrl }));
  }
}

export default {
  async fetch(request, env) {
    const url = new URL(request.url);
    const [, , action, name] = url.pathname.split("/");
    if (action === "list") return Response.json(Object.keys(SCENARIOS));
    if (action === "run") return new Response(await env.SUBJECTS.getByName(name).run(name, url.searchParams.get("mock") ?? ""));
    return env.SUBJECTS.getByName(name).fetch(request);
  },
} satisfies ExportedHandler;
