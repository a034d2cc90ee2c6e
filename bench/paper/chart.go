package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
	"time"
)

const (
	panelWidth, panelHeight = 250.0, 200.0
	left, top, gap          = 56.0, 66.0, 36.0
)

// chart draws a panel for each scenario, with a line for each system.
func chart(points []point, window time.Duration) string {
	var b strings.Builder
	width := left + float64(len(scenarios))*(panelWidth+gap) - gap + 24
	fmt.Fprintf(&b, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %.0f %.0f" font-family="sans-serif" font-size="12" fill="#1d2733">`+"\n", width, top+panelHeight+50)
	b.WriteString("<title>The share of queries answered in time, as the load grows</title>\n")
	b.WriteString(`<rect width="100%" height="100%" fill="#fff"/>` + "\n")
	fmt.Fprintf(&b, `<text transform="translate(14 %.0f) rotate(-90)" text-anchor="middle">answered within %v</text>`+"\n", top+panelHeight/2, window)

	x := left
	for _, s := range systems {
		fmt.Fprintf(&b, `<path d="M%.0f 16h24" %s/>`+"\n", x, s.stroke())
		text(&b, x+30, 20, "start", s.title)
		x += 54 + 6.2*float64(len(s.title))
	}

	var loads []int
	for _, p := range points {
		loads = append(loads, p.Load)
	}
	slices.Sort(loads)
	loads = slices.Compact(loads)
	for i, s := range scenarios {
		fmt.Fprintf(&b, `<g transform="translate(%.0f %.0f)">`+"\n", left+float64(i)*(panelWidth+gap), top)
		panel(&b, s, points, loads, i == 0)
		b.WriteString("</g>\n")
	}
	return b.String() + "</svg>\n"
}

func panel(b *strings.Builder, s scenario, points []point, loads []int, first bool) {
	x := func(load int) float64 {
		span := math.Log(float64(loads[len(loads)-1]) / float64(loads[0]))
		return panelWidth * math.Log(float64(load)/float64(loads[0])) / max(span, 1e-9)
	}
	y := func(share float64) float64 { return panelHeight * (1 - share) }

	fmt.Fprintf(b, `<text y="-14" font-weight="bold">%s</text>`+"\n", html.EscapeString(s.title))
	for share := 0.0; share <= 1; share += 0.25 {
		fmt.Fprintf(b, `<path d="M0 %.0fh%.0f" stroke="#d9dee4"/>`+"\n", y(share), panelWidth)
		if first {
			text(b, -6, y(share)+4, "end", fmt.Sprintf("%.0f%%", 100*share))
		}
	}
	for _, load := range loads {
		text(b, x(load), panelHeight+18, "middle", fmt.Sprint(load))
	}
	text(b, panelWidth/2, panelHeight+38, "middle", "queries a second")

	for _, system := range systems {
		var line []string
		for _, p := range points {
			if p.Scenario == s.name && p.System == system.name {
				line = append(line, fmt.Sprintf("%.1f,%.1f", x(p.Load), y(p.share())))
				fmt.Fprintf(b, `<circle cx="%.1f" cy="%.1f" r="2.5" fill="%s"/>`+"\n", x(p.Load), y(p.share()), system.colour)
			}
		}
		fmt.Fprintf(b, `<polyline points="%s" fill="none" %s/>`+"\n", strings.Join(line, " "), system.stroke())
	}
}

func (s system) stroke() string {
	return fmt.Sprintf(`stroke="%s" stroke-width="2" stroke-dasharray="%s"`, s.colour, s.dashes)
}

func text(b *strings.Builder, x, y float64, anchor, content string) {
	fmt.Fprintf(b, `<text x="%.0f" y="%.0f" text-anchor="%s">%s</text>`+"\n", x, y, anchor, html.EscapeString(content))
}
