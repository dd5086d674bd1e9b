// Answers each line of JSON, [method, ...arguments], with one. The libraries are in the folder that is named first.
const { readFileSync, existsSync } = require("node:fs");
const { createRequire } = require("node:module");
const { join } = require("node:path");
const { createInterface } = require("node:readline");

const library = createRequire(join(process.argv[2], "index.js"));
const { Tokenizer } = library("@huggingface/tokenizers");
const { Template } = library("@huggingface/jinja");

// The libraries print warnings, which must not be taken for answers.
console.log = console.error;
const ROLES = ["bos", "eos", "unk", "sep", "pad", "cls", "mask"];
let tokenizer, roles;

function attempt(call) {
  try {
    return call();
  } catch (error) {
    return { error: String(error?.message ?? error).split("\n")[0].slice(0, 300) };
  }
}

function read(path) {
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
}

// A token that the vocabulary lacks comes back with no ID.
function whole(ids) {
  if (!ids.every(Number.isInteger)) throw new Error("a token has no ID");
  return ids;
}

const methods = {
  open(folder, name) {
    const config = read(join(folder, "tokenizer_config.json"));
    tokenizer = new Tokenizer(read(join(folder, name)), config);
    // A template gets the tokens that this config names, and none from another file or from a class.
    const named = ROLES.map((role) => [`${role}_token`, config[`${role}_token`]]).filter(([, token]) => token);
    roles = Object.fromEntries(named.map(([key, token]) => [key, token.content ?? token]));
    return null;
  },
  encode: (texts, framed) =>
    texts.map((text) => attempt(() => whole(tokenizer.encode(text, { add_special_tokens: framed }).ids))),
  encode_pairs: (pairs) =>
    pairs.map(([text, second]) =>
      attempt(() => {
        const { ids, token_type_ids } = tokenizer.encode(text, { text_pair: second, return_token_type_ids: true });
        return { ids: whole(ids), type_ids: token_type_ids ?? null };
      }),
    ),
  decode: (sequences, skip) =>
    sequences.map((ids) => attempt(() => (ids.length ? tokenizer.decode(ids, { skip_special_tokens: skip }) : ""))),
  render(text, contexts, now) {
    const RealDate = Date;
    globalThis.Date = class extends RealDate {
      constructor(...given) {
        super(...(given.length ? given : [now]));
      }
    };
    const template = attempt(() => new Template(text));
    const render = (context) => attempt(() => template.render({ ...roles, ...context }));
    const prompts = contexts.map((context) => (template.error ? template : render(context)));
    globalThis.Date = RealDate;
    return prompts;
  },
};

createInterface({ input: process.stdin }).on("line", (line) => {
  const [method, ...given] = JSON.parse(line);
  process.stdout.write(`${JSON.stringify(attempt(() => methods[method](...given)))}\n`);
});
