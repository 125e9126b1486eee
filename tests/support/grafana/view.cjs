// Reads [{panel, answers}] as JSON, where answers are Prometheus's results by refId, and prints what each panel shows.
// Transformations, overrides, reducers and formats are Grafana's own. What its Prometheus data source does before them,
// and its panels after them, is not in that library and is followed here.
const { JSDOM } = require("jsdom");

const { window } = new JSDOM("", { url: "http://localhost/" });
for (const name of ["window", "document", "navigator", "location", "localStorage", "Element", "HTMLElement", "Node"]) {
  Object.defineProperty(globalThis, name, { value: window[name], configurable: true });
}
const grafana = require("@grafana/data");

const theme = grafana.createTheme();
grafana.standardTransformersRegistry.setInit(() =>
  [...new Set(Object.values(grafana.standardTransformers))].map((each) => ({
    id: each.id,
    name: each.name,
    transformation: () => Promise.resolve(each),
  })),
);
const setting = (path, isCustom) => ({
  id: isCustom ? `custom.${path}` : path,
  name: path,
  path,
  isCustom,
  process: (value) => value,
  shouldApply: () => true,
});
const fieldConfigRegistry = new grafana.FieldConfigOptionsRegistry(() => [
  ...["unit", "decimals", "min", "max", "noValue", "displayName", "thresholds", "mappings"].map((path) => setting(path)),
  ...["width", "minWidth"].map((path) => setting(path, true)),
]);

function replaceVariables(text, scope) {
  return text.replace(/\$\{__field\.labels\.(\w+)\}/g, (_, label) => scope.__dataContext.value.field.labels[label] ?? "");
}

const column = (name, type, values, more) => ({ name, type, values, config: {}, ...more });
const times = (result) => column("Time", "time", result.map(({ value }) => value[0] * 1000));
const numbers = (name, result, more) => column(name, "number", result.map(({ value }) => Number(value[1])), more);

function framesOf(target, result, isOnlyTarget) {
  const frame = (...fields) => grafana.createDataFrame({ refId: target.refId, fields });
  if (target.format === "table") {
    if (isOnlyTarget && !result.length) return [frame()];
    const labels = [...new Set(result.flatMap(({ metric }) => Object.keys(metric).sort()))];
    const names = labels.map((label) => column(label, "string", result.map(({ metric }) => metric[label] ?? "")));
    return [frame(times(result), ...names, numbers(isOnlyTarget ? "Value" : `Value #${target.refId}`, result))];
  }
  return result.map((series) => {
    const displayNameFromDS = target.legendFormat.replace(/\{\{(\w+)\}\}/g, (_, label) => series.metric[label] ?? "");
    return frame(times([series]), numbers("Value", [series], { labels: series.metric, config: { displayNameFromDS } }));
  });
}

function tableOf(panel, [frame]) {
  if (!frame?.length) return { text: [panel.fieldConfig.defaults.noValue ?? "No data"] };
  const cells = (field) => field.values.map((value) => grafana.formattedValueToString(field.display(value)));
  const columns = frame.fields.map((field) => ({
    heading: grafana.getFieldDisplayName(field, frame),
    width: field.config.custom.width ?? field.config.custom.minWidth ?? 150,
    cells: cells(field),
  }));
  return { columns };
}

function valuesOf(panel, data, settings) {
  const values = grafana.getFieldDisplayValues({ ...settings, data, reduceOptions: panel.options.reduceOptions });
  const mode = panel.options.textMode ?? "auto";
  const named = panel.fieldConfig.defaults.displayName || values.length > 1;
  const text = values.map(({ display }) => {
    const [name, value] = [display.title ?? "", grafana.formattedValueToString(display)];
    if (mode === "name") return name;
    return name && (mode === "value_and_name" || (mode === "auto" && named)) ? `${name}: ${value}` : value;
  });
  return { text };
}

async function view({ panel, answers }) {
  const frames = panel.targets.flatMap((target) => framesOf(target, answers[target.refId], panel.targets.length === 1));
  const transformed = await new Promise((next, error) =>
    grafana.transformDataFrame(panel.transformations ?? [], frames).subscribe({ next, error }),
  );
  const settings = { fieldConfig: panel.fieldConfig, theme, replaceVariables, timeZone: "utc" };
  const data = grafana.applyFieldOverrides({ ...settings, fieldConfigRegistry, data: transformed });
  return panel.type === "table" ? tableOf(panel, data) : valuesOf(panel, data, settings);
}

Promise.all(JSON.parse(require("node:fs").readFileSync(0, "utf8")).map(view)).then((views) =>
  process.stdout.write(JSON.stringify(views)),
);
