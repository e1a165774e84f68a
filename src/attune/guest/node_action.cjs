// Runs one Node action: node node_action.cjs FILE FUNCTION
"use strict";
const fs = require("node:fs");
const { pathToFileURL } = require("node:url");
const util = require("node:util");

// An open socket or interval would otherwise keep a finished action running until its timeout.
const LINGER_MS = 1000;
const [file, name] = process.argv.splice(2);
const channel = process.env.ATTUNE_CHANNEL;
const parameterFile = process.env.ATTUNE_PARAMETER_FILE;
let settled = false;

class UnfitResultError extends Error {}

function report(kind, text) {
  fs.writeFileSync(`${channel}/${kind}`, text, { mode: 0o600 });
}

function fail(error) {
  if (!(error instanceof UnfitResultError)) {
    const ours = (line) => /^\s+at /.test(line) && (line.includes(__filename) || line.includes("node:internal/"));
    console.error(util.inspect(error).split("\n").filter((line) => !ours(line)).join("\n"));
  }
  const summary = error instanceof UnfitResultError ? error.message : error instanceof Error ? `${error}` : util.inspect(error);
  // Far more than the worker keeps, so that it is the worker that cuts, once it has masked.
  report("error", summary.slice(0, 65536));
  process.exit(1);
}

function encode(result) {
  const fields = new Map();
  return JSON.stringify(result, function (key, value) {
    const field = !fields.has(this) ? "result" : fields.get(this) + (Array.isArray(this) ? `[${key}]` : `.${key}`);
    if (this[key] instanceof Uint8Array) return Buffer.from(this[key]).toString("base64");
    if (typeof value === "bigint") return String(value);
    if (["function", "symbol"].includes(typeof value) || value instanceof Promise) {
      throw new UnfitResultError(`${field} has the type ${value.constructor.name}, which cannot be stored as JSON`);
    }
    if (value instanceof Set) value = [...value];
    if (value instanceof Map) value = Object.fromEntries(value);
    if (value && typeof value === "object") fields.set(value, field);
    return value;
  });
}

async function main() {
  // `import` refuses an ending that it does not know, such as .JS.
  const exported = /\.[cm]?js$/.test(file) ? await import(pathToFileURL(file)) : require(file);
  const owner = typeof exported[name] === "function" ? exported : exported.default;
  if (typeof owner?.[name] !== "function") {
    if (name !== "run") throw new Error(`${file} exports no function named ${name}`);
    // So it is a script, and has just run, unless it first asks whether it is the main module.
    if (fs.readFileSync(file, "utf8").includes("require.main")) {
      delete require.cache[require.resolve(file)];
      require("node:module")._load(file, null, true);
    }
    return;
  }
  const result = await owner[name](JSON.parse(fs.readFileSync(parameterFile, "utf8")));
  if (result !== undefined && result !== null) report("result", encode(result));
  setTimeout(() => process.exit(), LINGER_MS).unref();
}

process.argv[1] = file;
process.on("beforeExit", () => settled || fail(new Error(`${name} returned a promise that can never settle`)));
main().then(() => (settled = true), fail);
