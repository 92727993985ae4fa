// Draws the maps and charts with Plotly. A map is an SVG scatter plot in Web Mercator metres, so it needs no WebGL.

const EARTH_RADIUS_METERS = 6378137;
const WORLD_METERS = 2 * Math.PI * EARTH_RADIUS_METERS;
const RADIANS_PER_DEGREE = Math.PI / 180;
const MAX_LATITUDE = 85;
const MIN_FIT_METERS = 1500;
const TILE_PIXELS = 256;
const MAX_TILE_ZOOM = 19;
const MAX_SCALE_PIXELS = 120;
const MAX_LABELS = 20;
const MAX_LABEL_LENGTH = 22;
const LABEL_SPACING_PIXELS = { x: 125, y: 38 };
const TICK_CHARACTER_PIXELS = 12;
const REFRESH_DELAY_MS = 150;
const BACKGROUND_TRACE = 0;
const LABEL_TRACE = 1;
const PLOT_CONFIG = { displayModeBar: false, responsive: true, showTips: false };
// The arguments of `moveView`.
const KEY_MOVES = {
  ArrowLeft: [-0.25, 0, 1],
  ArrowRight: [0.25, 0, 1],
  ArrowUp: [0, 0.25, 1],
  ArrowDown: [0, -0.25, 1],
  "+": [0, 0, 0.5],
  "=": [0, 0, 0.5],
  "-": [0, 0, 2],
};

const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const clamp = (value, limit) => Math.max(-limit, Math.min(limit, value));
// Plotly interprets some HTML tags in text.
const escapeText = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const truncateLabel = (text) => (text.length > MAX_LABEL_LENGTH ? `${text.slice(0, MAX_LABEL_LENGTH - 1)}…` : text);

function projectMarker(marker) {
  const x = EARTH_RADIUS_METERS * marker.longitude * RADIANS_PER_DEGREE;
  const y = EARTH_RADIUS_METERS * Math.asinh(Math.tan(clamp(marker.latitude, MAX_LATITUDE) * RADIANS_PER_DEGREE));
  return { ...marker, x, y };
}

const toLongitude = (x) => clamp(x / EARTH_RADIUS_METERS / RADIANS_PER_DEGREE, 180);
const toLatitude = (y) => Math.atan(Math.sinh(y / EARTH_RADIUS_METERS)) / RADIANS_PER_DEGREE;

function buildTrace(markers, style) {
  return {
    type: "scatter",
    mode: "markers",
    x: markers.map((marker) => marker.x),
    y: markers.map((marker) => marker.y),
    customdata: markers.map((marker) => marker.url),
    hovertext: markers.map((marker) => escapeText(marker.name)),
    hoverinfo: "text",
    showlegend: Boolean(style.name),
    ...style,
  };
}

function buildBaseLayout() {
  return {
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    font: { family: "system-ui, sans-serif", color: getColor("muted") },
    hoverlabel: { bgcolor: getColor("surface"), bordercolor: getColor("border"), font: { color: getColor("text") } },
  };
}

class PlaceMap {
  constructor(container) {
    const data = JSON.parse(container.dataset.map);
    this.container = container;
    this.plot = container.querySelector(".map-plot");
    this.status = container.querySelector(".map-status");
    this.results = data.results.map(projectMarker);
    this.history = (data.history ?? []).map(projectMarker);
    this.originName = data.originName ?? "Position";
    this.origins = [];
    if (data.origin) {
      const [latitude, longitude] = data.origin;
      this.origins.push(projectMarker({ latitude, longitude, name: this.originName, hasName: true }));
    }
    this.isRoute = data.isRoute;
    this.isOriginImplicit = data.isOriginImplicit;
  }

  async draw() {
    const layout = {
      ...buildBaseLayout(),
      margin: { l: 0, r: 0, t: 0, b: 0 },
      dragmode: "pan",
      hovermode: "closest",
      legend: { x: 0.99, y: 0.01, xanchor: "right", yanchor: "bottom", bgcolor: getColor("surface") },
      xaxis: { visible: false },
      yaxis: { visible: false, scaleanchor: "x" },
    };
    [layout.xaxis.range, layout.yaxis.range] = this.computeFittedRanges();
    await Plotly.newPlot(this.plot, this.buildTraces(), layout, { ...PLOT_CONFIG, scrollZoom: true, doubleClick: false });
    this.addListeners();
    await this.refreshBackground();
  }

  buildTraces() {
    const accent = getColor("accent");
    const outline = { color: getColor("surface"), width: 1.5 };
    const route = this.isRoute ? [...this.origins, ...this.results] : [];
    const resultsOnTop = [...this.results].reverse();
    return [
      buildTrace([], { marker: { size: 5, color: getColor("map-place") } }),
      buildTrace([], { mode: "text", textposition: "top center", textfont: { size: 11 }, hoverinfo: "skip" }),
      buildTrace(this.history, { name: "Visited", marker: { size: 9, color: getColor("map-history"), line: outline } }),
      buildTrace(route, { mode: "lines", line: { color: accent, dash: "dot" }, hoverinfo: "skip" }),
      buildTrace(resultsOnTop, {
        mode: "markers+text",
        text: resultsOnTop.map((marker) => marker.label),
        textfont: { size: 11, color: getColor("on-accent") },
        marker: { size: 22, color: accent, line: outline },
      }),
      buildTrace(this.origins, {
        name: escapeText(truncateLabel(this.originName)),
        marker: { size: 16, symbol: "diamond", color: getColor("error"), line: outline },
      }),
    ];
  }

  addListeners() {
    this.plot.on("plotly_relayout", () => {
      clearTimeout(this.refreshTimer);
      this.refreshTimer = setTimeout(() => this.refreshBackground(), REFRESH_DELAY_MS);
    });
    this.plot.on("plotly_click", ({ points }) => {
      if (points[0].customdata) location.assign(points[0].customdata);
    });
    this.plot.addEventListener("keydown", (event) => {
      if (!(event.key in KEY_MOVES) || event.ctrlKey || event.metaKey || event.altKey) return;
      event.preventDefault();
      this.moveView(...KEY_MOVES[event.key]);
    });
    for (const button of this.container.querySelectorAll("[data-zoom]")) {
      button.addEventListener("click", () => this.moveView(0, 0, Number(button.dataset.zoom)));
    }
    this.container.querySelector("[data-fit]").addEventListener("click", () => this.setRanges(...this.computeFittedRanges()));
    this.container.querySelector("[data-set-position]")?.addEventListener("click", () => {
      const view = this.getView();
      const form = document.getElementById("options");
      form.elements.near.value = `${toLatitude(view.y).toFixed(5)},${toLongitude(view.x).toFixed(5)}`;
      form.requestSubmit();
    });
  }

  // Returns the x and y ranges that show the results, else the history, else the world.
  computeFittedRanges() {
    // A last check-in may be far from the results, which would then overlap.
    const focused = [...this.results, ...(this.isOriginImplicit ? [] : this.origins)];
    const markers = focused.length ? focused : this.history;
    if (!markers.length) return this.computeRanges(0, 0, WORLD_METERS / this.plot.clientWidth);
    const xs = markers.map((marker) => marker.x);
    const ys = markers.map((marker) => marker.y);
    const [west, east, south, north] = [Math.min(...xs), Math.max(...xs), Math.min(...ys), Math.max(...ys)];
    const metersPerPixel = Math.max(
      Math.max(east - west, MIN_FIT_METERS) / this.plot.clientWidth,
      Math.max(north - south, MIN_FIT_METERS) / this.plot.clientHeight,
    );
    return this.computeRanges((west + east) / 2, (south + north) / 2, 1.4 * metersPerPixel);
  }

  computeRanges(x, y, metersPerPixel) {
    const halfWidth = (metersPerPixel * this.plot.clientWidth) / 2;
    const halfHeight = (metersPerPixel * this.plot.clientHeight) / 2;
    return [
      [x - halfWidth, x + halfWidth],
      [y - halfHeight, y + halfHeight],
    ];
  }

  getView() {
    const [west, east] = this.plot.layout.xaxis.range;
    const [south, north] = this.plot.layout.yaxis.range;
    const metersPerPixel = (east - west) / this.plot.clientWidth;
    return { west, east, south, north, x: (west + east) / 2, y: (south + north) / 2, metersPerPixel };
  }

  setRanges(xRange, yRange) {
    Plotly.relayout(this.plot, { "xaxis.range": xRange, "yaxis.range": yRange });
  }

  // Pans by fractions of the view's width and height, and multiplies its extent by `scale`.
  moveView(xFraction, yFraction, scale) {
    const view = this.getView();
    const x = view.x + xFraction * (view.east - view.west);
    const y = view.y + yFraction * (view.north - view.south);
    this.setRanges(...this.computeRanges(x, y, scale * view.metersPerPixel));
  }

  // Draws the scale, the tiles and the catalogue's places for the current view.
  async refreshBackground() {
    const view = this.getView();
    this.drawScale(view);
    this.pendingRequest?.abort();
    this.pendingRequest = new AbortController();
    const bbox = [toLongitude(view.west), toLatitude(view.south), toLongitude(view.east), toLatitude(view.north)];
    try {
      const response = await fetch(`/console/map-places?bbox=${bbox}`, { signal: this.pendingRequest.signal });
      if (!response.ok) throw new Error(`status ${response.status}`);
      const places = (await response.json()).map(projectMarker);
      const labelled = this.selectLabels(places, view);
      const background = buildTrace(places, {});
      const labels = buildTrace(labelled, {});
      const traceUpdate = {
        x: [background.x, labels.x],
        y: [background.y, labels.y.map((y) => y + 9 * view.metersPerPixel)],
        customdata: [background.customdata, []],
        hovertext: [background.hovertext, []],
        text: [[], labelled.map((marker) => escapeText(truncateLabel(marker.name)))],
      };
      await Plotly.update(this.plot, traceUpdate, { images: this.listTiles(view) }, [BACKGROUND_TRACE, LABEL_TRACE]);
      this.status.textContent = "";
    } catch (error) {
      if (error.name !== "AbortError") this.status.textContent = `The surrounding places failed to load (${error.message}).`;
    }
  }

  // Greedily selects labels that don't overlap: the origin and the results first, then the most visited places.
  selectLabels(places, view) {
    const isNear = (first, second, xPixels) =>
      Math.abs(first.x - second.x) < xPixels * view.metersPerPixel &&
      Math.abs(first.y - second.y) < LABEL_SPACING_PIXELS.y * view.metersPerPixel;
    const selected = [];
    for (const marker of [...this.origins, ...this.results, ...places].filter((marker) => marker.hasName)) {
      const coversResult = (result) =>
        result !== marker && result.y > marker.y && isNear(result, marker, LABEL_SPACING_PIXELS.x / 2);
      if (selected.some((other) => isNear(other, marker, LABEL_SPACING_PIXELS.x))) continue;
      if (!this.results.some(coversResult)) selected.push(marker);
      if (selected.length >= MAX_LABELS + this.results.length) break;
    }
    return selected;
  }

  drawScale(view) {
    const groundMetersPerPixel = view.metersPerPixel * Math.cos(toLatitude(view.y) * RADIANS_PER_DEGREE);
    const maxMeters = MAX_SCALE_PIXELS * groundMetersPerPixel;
    const magnitude = 10 ** Math.floor(Math.log10(maxMeters));
    const meters = magnitude * [5, 2, 1].find((factor) => factor * magnitude <= maxMeters);
    const scale = this.container.querySelector(".map-scale");
    scale.style.width = `${meters / groundMetersPerPixel}px`;
    scale.textContent = meters >= 1000 ? `${meters / 1000} km` : `${meters} m`;
  }

  listTiles(view) {
    const template = this.container.dataset.tileUrl;
    if (!template) return [];
    const idealZoom = Math.round(Math.log2(WORLD_METERS / TILE_PIXELS / view.metersPerPixel));
    const zoom = Math.max(0, Math.min(MAX_TILE_ZOOM, idealZoom));
    const size = WORLD_METERS / 2 ** zoom;
    const toIndex = (meters) => Math.max(0, Math.min(2 ** zoom - 1, Math.floor((meters + WORLD_METERS / 2) / size)));
    const tiles = [];
    for (let column = toIndex(view.west); column <= toIndex(view.east); column++) {
      for (let row = toIndex(-view.north); row <= toIndex(-view.south); row++) {
        tiles.push({
          source: template.replace("{z}", zoom).replace("{x}", column).replace("{y}", row),
          xref: "x",
          yref: "y",
          x: column * size - WORLD_METERS / 2,
          y: WORLD_METERS / 2 - row * size,
          sizex: size,
          sizey: size,
          sizing: "stretch",
          layer: "below",
        });
      }
    }
    return tiles;
  }
}

function drawChart(element) {
  const series = JSON.parse(element.dataset.series);
  const traces = series.map(({ name, x, y }) => ({ type: "bar", name: escapeText(name), x, y }));
  const labelPixels = TICK_CHARACTER_PIXELS * series[0].x[0].length;
  const tickCount = Math.floor(element.clientWidth / labelPixels);
  const layout = {
    ...buildBaseLayout(),
    colorway: ["accent", "map-history", "success", "muted"].map(getColor),
    margin: { l: 45, r: 5, t: 8, b: 28 },
    showlegend: series.length > 1,
    xaxis: { type: "category", fixedrange: true, nticks: tickCount, tickangle: 0 },
    yaxis: { fixedrange: true, rangemode: "nonnegative", gridcolor: getColor("border"), ticksuffix: element.dataset.unit },
  };
  Plotly.newPlot(element, traces, layout, PLOT_CONFIG);
}

for (const container of document.querySelectorAll("[data-map]")) new PlaceMap(container).draw();
for (const element of document.querySelectorAll("[data-series]")) drawChart(element);
