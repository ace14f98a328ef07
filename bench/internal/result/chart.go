package result

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

// The chart's geometry, in pixels.
const (
	chartTop   = 72
	panelWidth = 490
	panelHead  = 34 // above the first bar
	labelWidth = 152
	barWidth   = 180
	barPitch   = 18
	barHeight  = 12
)

// longestRatio is where a bar is cut off, or a proxy's would leave no room to tell the others apart.
const longestRatio = 3

// The background is painted, so that the chart reads on a dark page too.
const chartStyle = `<style>
text{font:12px system-ui,-apple-system,"Segoe UI",Helvetica,Arial,sans-serif;fill:#1f2328}
.title{font-size:17px;font-weight:600}.head{font-size:13px;font-weight:600}.faint{fill:#656d76;font-weight:400}.end{text-anchor:end}
.bare{fill:#b4bac2}.other{fill:#e69f00}.ours{fill:#0072b2}.noise{fill:#dfe3e8}.rule{stroke:#1f2328;fill:none}.cut{stroke:#fff;stroke-width:3}
</style>
<rect width="100%" height="100%" fill="#fff"/>
`

type chart struct{ strings.Builder }

// SVG returns a chart of the main rows, a panel of bars for each.
func (r *Report) SVG() string {
	_, manyRules := r.ends("rules-connect-")
	_, manyWalls := r.ends("walls-pss-")
	outside := r.Row("outside-connect")
	outside.Title = "connect, outside the wall"
	rows := slices.DeleteFunc([]Row{
		r.Row("connect"), manyRules, r.Row("https"), r.Row("request"), r.Row("bulk"), r.Row("udp"), r.Row("download"), r.Row("text"),
		r.Row("dns"), r.Row("dns-first"), r.Row("startup"), outside, r.Row("pss"), manyWalls,
	}, func(row Row) bool { return len(row.Cells) == 0 })
	arms := slices.DeleteFunc(slices.Clone(r.Arms), func(a Arm) bool { return a.Name == BareAgain })
	panelHeight := panelHead + len(arms)*barPitch + 8

	c := new(chart)
	fmt.Fprintf(c, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img">`+"\n",
		2*panelWidth+16, chartTop+(len(rows)+1)/2*panelHeight+8)
	c.WriteString("<title>What a wall costs</title>\n" + chartStyle)
	c.text(16, 28, "title", "What a wall costs")
	c.text(16, 47, "faint", r.Machine.String())
	c.text(16, 63, "faint", fmt.Sprintf("The line is no wall, the band around it the noise, and a whisker the 95%% interval. Ratios are cut off at %d×.", longestRatio))
	for i, row := range rows {
		fmt.Fprintf(c, `<g transform="translate(%d %d)">`+"\n", 16+i%2*panelWidth, chartTop+i/2*panelHeight)
		c.panel(row, arms)
		c.WriteString("</g>\n")
	}
	c.WriteString("</svg>\n")
	return c.String()
}

func (c *chart) text(x, y float64, class, text string) {
	fmt.Fprintf(c, `<text x="%.1f" y="%.1f" class="%s">%s</text>`+"\n", x, y, class, html.EscapeString(text))
}

func (c *chart) rect(from, to, y, height float64, class string) {
	fmt.Fprintf(c, `<rect x="%.1f" y="%.1f" width="%.1f" height="%.1f" class="%s"/>`+"\n", from, y, to-from, height, class)
}

// panel draws ratios to bare where a row has them, and otherwise its figures. Start-up is many times bare for every
// wall, so there the figures say more.
func (c *chart) panel(row Row, arms []Arm) {
	ratios := row.compared() && row.ID != "startup"
	length := func(cell Cell) float64 {
		if !ratios {
			return *cell.Value
		} else if cell.Ratio == nil {
			return 1
		}
		return cell.Ratio.Median
	}
	longest := 1e-9
	for _, cell := range row.Cells {
		if cell.Value != nil {
			longest = max(longest, length(cell))
		}
	}
	if ratios {
		longest = min(max(1.05*longest, 1.2), longestRatio)
	}
	x := func(v float64) float64 { return labelWidth + barWidth*min(max(v, 0), longest)/longest }

	better := "less"
	if row.Rate {
		better = "more"
	}
	fmt.Fprintf(c, `<text y="22" class="head">%s <tspan class="faint">(%s is better)</tspan></text>`+"\n", html.EscapeString(row.Title), better)
	height := float64(len(arms) * barPitch)
	if ratios {
		c.rect(x(1/(1+row.Noise)), x(1+row.Noise), panelHead-3, height, "noise")
	}
	for i, arm := range arms {
		cell, y := row.Cell(arm.Name), float64(panelHead+i*barPitch)
		c.text(labelWidth-8, y+10, "end", arm.Title)
		if cell.Value == nil {
			c.text(x(longest)+8, y+10, "faint", cell.excuse())
			continue
		}
		c.rect(x(0), x(length(cell)), y, barHeight, colour(arm.Name))
		label := row.amount(cell)
		if ratios && cell.Ratio != nil {
			label = number(cell.Ratio.Median) + "×, " + label
			if cell.Same {
				label = "no difference"
			}
			if length(cell) > longest {
				fmt.Fprintf(c, `<path d="M%.1f %.1fl-5 %d" class="cut"/>`+"\n", x(longest)-8, y-1, barHeight+2)
			} else {
				fmt.Fprintf(c, `<path d="M%.1f %.1fv6m0 -3H%.1fm0 -3v6" class="rule"/>`+"\n", x(cell.Ratio.Low), y+3, x(cell.Ratio.High))
			}
		}
		c.text(x(longest)+8, y+10, "", label)
	}
	if ratios {
		fmt.Fprintf(c, `<path d="M%.1f %dv%.0f" class="rule" opacity=".5"/>`+"\n", x(1), panelHead-3, height)
	}
}

func colour(arm string) string {
	switch arm {
	case Bare:
		return "bare"
	case Address, Names, Gate:
		return "ours"
	}
	return "other"
}
