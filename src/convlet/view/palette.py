"""The colours that figures and pages share."""

INK, MUTED, RULE, SHADE = "#1b2330", "#667085", "#dde1e8", "#f3f5f8"
BLUE, ORANGE, GREEN = "#2166d1", "#dd5a12", "#0f8a6c"
RUNS = (BLUE, ORANGE, GREEN, "#8e44c9", "#c72c66", "#9a7b0a", "#1595b8", "#5b6472")
