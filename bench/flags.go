package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"agentwall/bench/internal/measure"
	"agentwall/bench/internal/rig"
)

type options struct {
	config                  measure.Config
	out, page, readme, from string
	// command repeats the run, and names no path of this machine.
	command string
}

func parseFlags(args []string, stderr io.Writer) (*options, error) {
	o := &options{config: measure.Config{Scale: measure.Full(), Progress: stderr}}
	armName, measureName := func(a *rig.Arm) string { return a.Name }, func(m measure.Measure) string { return m.Name }

	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(stderr)
	measures := flags.String("measures", "", "take only these `measures`: "+names(measure.Measures(), measureName))
	arms := flags.String("arms", "", "run only these `arms`, and the bare ones: "+names(rig.Arms()[2:], armName))
	cores := flags.String("cores", "", "pin timed traffic to these `cores`, such as 2,3 (default: the last one)")
	rounds := flags.Int("rounds", o.config.Scale.Rounds, "rounds for each build of the workers")
	turn := flags.Duration("turn", o.config.Scale.Turn, "how long an arm runs in each round")
	smoke := flags.Bool("smoke", false, "run everything, too briefly for the timings to mean anything")
	flags.StringVar(&o.out, "out", "build/bench", "write results.json, results.md and results.svg to this `folder`")
	flags.StringVar(&o.page, "page", "", "also write the main table between the markers of this Markdown `file`, and the chart beside it")
	flags.StringVar(&o.readme, "readme", "", "also write the headline figures between the markers of this Markdown `file`")
	flags.StringVar(&o.from, "from", "", "measure nothing, and show the results in this JSON `file`")
	flags.StringVar(&o.config.Tools.Agentwall, "agentwall", os.Getenv("AGENTWALL_BIN"), "the `binary` to measure (default: one built from the checkout)")
	flags.StringVar(&o.config.Tools.Dir, "tools", cmp.Or(os.Getenv("AGENTWALL_TOOLS"), "/var/cache/agentwall-test"), "the `folder` that holds sandbox-runtime and Claude Code")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	}
	if *rounds < 1 || *turn <= 0 || *turn > 10*time.Second {
		return nil, errors.New("-rounds must be at least 1, and -turn above 0 and at most 10s")
	}

	if *smoke {
		o.config.Scale = measure.Smoke()
	}
	var shown []string
	flags.Visit(func(f *flag.Flag) {
		switch f.Name {
		case "out", "page", "readme", "from", "agentwall", "tools":
			return
		case "rounds":
			o.config.Scale.Rounds = *rounds
		case "turn":
			o.config.Scale.Turn = *turn
		}
		shown = append(shown, "-"+f.Name+"="+f.Value.String())
	})
	if o.command = "make bench"; len(shown) > 0 {
		o.command += ` BENCH="` + strings.Join(shown, " ") + `"`
	}

	for _, word := range words(*cores) {
		core, err := strconv.Atoi(word)
		if err != nil {
			return nil, fmt.Errorf("-cores takes numbers, not %q", word)
		}
		o.config.Cores = append(o.config.Cores, core)
	}
	if *arms != "" {
		*arms += "," + names(rig.Arms()[:2], armName)
	}
	var badArm, badMeasure error
	o.config.Arms, badArm = choose(rig.Arms(), armName, *arms)
	o.config.Measures, badMeasure = choose(measure.Measures(), measureName, *measures)
	return o, errors.Join(badArm, badMeasure)
}

func words(list string) []string { return strings.Fields(strings.ReplaceAll(list, ",", " ")) }

func names[T any](all []T, name func(T) string) string {
	var list []string
	for _, item := range all {
		list = append(list, name(item))
	}
	return strings.Join(list, ", ")
}

// choose keeps those of all that list names, or all of them if it is empty.
func choose[T any](all []T, name func(T) string, list string) ([]T, error) {
	wanted := words(list)
	for _, word := range wanted {
		if !slices.ContainsFunc(all, func(item T) bool { return name(item) == word }) {
			return nil, fmt.Errorf("%q is not one of %s", word, names(all, name))
		}
	}
	return slices.DeleteFunc(all, func(item T) bool { return len(wanted) > 0 && !slices.Contains(wanted, name(item)) }), nil
}
