// The types are in the package that uplot.js comes from, which `make lint` fetches.
import uPlot from "uplot";
export default uPlot;
