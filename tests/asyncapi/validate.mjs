// Fails unless the argument is an AsyncAPI document without errors.
import { Parser } from "@asyncapi/parser";

const { document, diagnostics } = await new Parser().parse(process.argv[2]);
const errors = diagnostics.filter((diagnostic) => diagnostic.severity === 0);
errors.forEach((error) => console.error(error.path.join("/"), error.message));
process.exit(document && errors.length === 0 ? 0 : 1);
