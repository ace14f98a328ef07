package report

import (
	"strings"

	"agentwall/events"
)

// describeFile words a File event. Its paths are given whole, since the user needs them.
func describeFile(e events.Event, color bool) string {
	word, tone := "changed", yellow
	switch e.Reason {
	case events.FileSetAside:
		word = "set aside"
	case events.FileEnded:
		word, tone = "ended the wall over", red
	}
	line := tone.paint(word, color) + " " + bold.paint(Escape(e.Path), color)
	if e.Detail != "" {
		line += ": " + cut(Escape(e.Detail), longestLine)
	}
	if e.Rule != "" {
		line += " (" + brief(e.Rule) + ")"
	}
	return line
}

// TakeBack returns the shell command that returns a file that was set aside to its place.
func TakeBack(e events.Event) string {
	quote := func(name string) string { return "'" + strings.ReplaceAll(Escape(name), "'", `'\''`) + "'" }
	return "mv -T " + quote(e.SavedAs) + " " + quote(e.Path)
}
