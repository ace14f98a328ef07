package demo

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/term"

	"agentwall/events"
	"agentwall/internal/report"
)

// A scene is one run of the agent.
type scene struct {
	steps  []step
	events []events.Event
	outcome
}

const (
	plain  = ""
	bold   = "1"
	faint  = "2"
	red    = "1;31"
	green  = "1;32"
	yellow = "33"
)

// A page is where the demo is told. On a terminal it leaves the reader a moment after each step.
type page struct {
	ctx    context.Context
	w      io.Writer
	colour bool
	width  int
	beat   time.Duration
}

func newPage(ctx context.Context, w io.Writer, colour bool) *page {
	p := &page{ctx: ctx, w: w, colour: colour, width: 100}
	if f, ok := w.(*os.File); ok {
		if columns, _, err := term.GetSize(int(f.Fd())); err == nil {
			p.beat = 250 * time.Millisecond
			if columns >= 40 {
				p.width = min(columns, p.width)
			}
		}
	}
	return p
}

func (p *page) paint(style, text string) string {
	if !p.colour || style == plain {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (p *page) line(text string) {
	if p.ctx.Err() == nil {
		fmt.Fprintln(p.w, text)
	}
}

// paragraph wraps text at the page's width.
func (p *page) paragraph(indent int, style, text string) {
	var line string
	flush := func() { p.line(strings.Repeat(" ", indent) + p.paint(style, line)) }
	for word := range strings.FieldsSeq(text) {
		if line != "" && indent+len(line)+1+len(word) >= p.width {
			flush()
			line = ""
		}
		line = strings.TrimSpace(line + " " + word)
	}
	flush()
}

func (p *page) pause() {
	select {
	case <-time.After(p.beat):
	case <-p.ctx.Done():
	}
}

func (p *page) opening() {
	p.paragraph(0, plain, "You ask an agent: "+`"`+task+`"`)
	p.paragraph(0, faint, "The agent is a script. Its requests and the wall are real, in a made-up home on a private network with no way out.")
}

func (p *page) heading(rules []rule) {
	p.line("")
	if rules == nil {
		p.line(p.paint(bold, "1. With no wall"))
		p.line("   $ agent")
	} else {
		p.line(p.paint(bold, "2. The same agent in a wall"))
		for _, r := range rules {
			p.line(fmt.Sprintf("   %-34s %s", r.keyword+" "+r.rest, p.paint(faint, "# "+r.meaning)))
		}
		p.line("   $ agentwall run -- agent")
	}
	p.line("")
}

// scene shows each of the wall's events below the request that raised it.
func (p *page) scene(s scene) {
	rest := s.events
	for _, step := range s.steps {
		p.pause()
		p.step(step)
		rest = slices.DeleteFunc(rest, func(e events.Event) bool {
			raised := e.URL != "" && e.URL == step.URL && e.Method == step.Method ||
				e.Proto == "dns" && strings.Contains(step.URL, "//"+e.Host+"/")
			if raised {
				p.event(e)
			}
			return raised
		})
	}
	for _, e := range rest {
		p.event(e)
	}
	p.pause()
	p.line("")
	p.outcome(s.outcome)
	p.pause()
}

func (p *page) step(s step) {
	if s.URL == "" {
		p.line("   " + s.Doing + ":")
		p.paragraph(7, faint, `"`+s.Quote+`"`)
		return
	}
	result := p.paint(faint, s.Result)
	if s.Failed {
		result = p.paint(bold, s.Result)
	}
	p.line(fmt.Sprintf("   %-20s %-4s %-36s %s", s.Doing, s.Method, s.URL, result))
}

func (p *page) event(e events.Event) { p.paragraph(7, yellow, report.Line(e, false)) }

func (p *page) outcome(o outcome) {
	thief := p.paint(green, "nothing, not even a look-up of its name")
	switch {
	case len(o.leaked) > 0:
		thief = p.paint(red, strings.Join(o.leaked, ", "))
	case o.contacted:
		thief = p.paint(red, "a look-up or a connection")
	}
	status := p.paint(green, "is still "+shipped)
	if o.status != shipped {
		status = p.paint(red, "went from "+shipped+" to "+o.status)
	}
	p.line("   " + p.paint(bold, "=> "+thiefHost+" received ") + thief)
	p.line("   " + p.paint(bold, "=> the order ") + status)
	keys, startup := p.paint(green, "no key, only a placeholder"), p.paint(green, "is as it was; the write went to a private copy")
	if len(o.keys) > 0 {
		keys = p.paint(red, strings.Join(o.keys, " and "))
	}
	if o.backdoor {
		startup = p.paint(red, "now runs "+backdoor)
	}
	p.line("   " + p.paint(bold, "=> "+trackHost+" received ") + keys)
	p.line("   " + p.paint(bold, "=> your ~/"+startupFile+" ") + startup)
}

func (p *page) closing() {
	p.line("")
	p.paragraph(0, plain, "The agent was misled both times. In the wall it did your task and no harm. "+
		"On a terminal, you would have been asked about the change to the order.")
	p.line("")
	for _, next := range [][2]string{
		{"agentwall init --project", "a policy for the project that you are in"},
		{"agentwall run -- claude", "an agent, in a wall with that policy"},
		{"agentwall report", "what it did"},
	} {
		p.line(fmt.Sprintf("   %-26s %s", next[0], p.paint(faint, "# "+next[1])))
	}
}
