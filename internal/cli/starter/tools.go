package starter

import (
	"encoding/json"
	"os"
	"slices"
	"strings"
)

// A tool is a program that knows of hosts that the user's work needs.
type tool struct {
	title    string
	programs []string // the first that is installed is asked
	ask      func(runner) finding
}

func tools() []tool {
	return []tool{
		{"git remotes of this directory", []string{"git"}, askGit},
		{"npm", []string{"npm"}, askNPM},
		{"Go", []string{"go"}, askGo},
		{"pip", []string{"pip", "pip3"}, askPip},
		{"cargo", []string{"cargo"}, askCargo},
		{"apt", []string{"apt-get"}, askApt},
	}
}

func askGit(r runner) (f finding) {
	out, err := r.output("remote", "-v")
	if r.ctx.Err() != nil {
		f.err = err // any other failure means that this is no repository
	}
	for line := range strings.Lines(out) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		place := fields[1]
		if !strings.Contains(place, "://") {
			// [USER@]HOST:PATH, unless a slash comes first.
			host, path, ok := strings.Cut(place, ":")
			if inner, rest, bracketed := strings.Cut(place, "]:"); bracketed {
				host, path = inner+"]", rest
			}
			if !ok || strings.Contains(host, "/") || strings.HasPrefix(path, ":") {
				continue
			}
			place = "ssh://" + host + "/" + path
			if !strings.ContainsAny(host[strings.LastIndexByte(host, '@')+1:], ".:") {
				f.notes = append(f.notes, "for a host that is an alias in your ssh configuration, allow its real name")
			}
		}
		f.places = append(f.places, place)
	}
	return f
}

func askNPM(r runner) (f finding) {
	// Both "get" and --json leave out a registry whose URL holds a password.
	out, err := r.output("config", "list", "--long", "--json=false")
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(line, " = ")
		var place string
		switch {
		case json.NewDecoder(strings.NewReader(value)).Decode(&place) != nil:
		case key == "registry":
			f.places = slices.Insert(f.places, 0, place)
		case strings.HasPrefix(key, "@") && strings.HasSuffix(key, ":registry"):
			f.places = append(f.places, place)
		}
	}
	f.err = err
	return f
}

func askGo(r runner) (f finding) {
	withScheme := func(place string) string {
		if strings.Contains(place, ":/") {
			return place
		}
		return "https://" + place
	}
	proxies, err := r.output("env", "GOPROXY")
	if err != nil {
		return finding{err: err}
	}
	for _, proxy := range strings.FieldsFunc(proxies, func(c rune) bool { return strings.ContainsRune(",| \n", c) }) {
		switch proxy {
		case "off":
		case "direct":
			f.notes = append(f.notes, "a module that no proxy has is fetched from its own host, which needs a rule too")
		default:
			f.places = append(f.places, withScheme(proxy))
		}
	}
	// GOSUMDB is NAME[+KEY] [URL].
	sumdb, err := r.output("env", "GOSUMDB")
	switch fields := strings.Fields(sumdb); {
	case len(fields) > 1:
		f.places = append(f.places, withScheme(fields[1]))
	case len(fields) == 1 && fields[0] != "off":
		name, _, _ := strings.Cut(fields[0], "+")
		f.places = append(f.places, withScheme(name))
	}
	f.err = err
	return f
}

func askPip(r runner) (f finding) {
	out, err := r.output("config", "list")
	if err != nil {
		return finding{err: err}
	}
	hasIndex := false
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(line, "=")
		key = key[strings.LastIndexByte(key, '.')+1:]
		if key == "index-url" || key == "extra-index-url" || key == "find-links" {
			hasIndex = hasIndex || key == "index-url"
			f.places = append(f.places, strings.Fields(strings.NewReplacer(`\n`, " ", "'", "", `"`, "").Replace(value))...)
		}
	}
	if !hasIndex {
		// Only the help names the index that is built in.
		out, f.err = r.output("install", "--help")
		_, help, _ := strings.Cut(out, "--index-url <url>")
		_, help, _ = strings.Cut(help, "(default")
		place, _, _ := strings.Cut(help, ")")
		f.places = append(f.places, strings.Join(strings.Fields(strings.TrimPrefix(place, ":")), ""))
	}
	return f
}

func askCargo(r runner) (f finding) {
	var out string
	out, f.err = r.output("-Z", "unstable-options", "config", "get")
	replaced := false
	for line := range strings.Lines(out) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), " = ")
		replaced = replaced || strings.HasSuffix(key, ".replace-with")
		if strings.HasPrefix(key, "registries.") && strings.HasSuffix(key, ".index") ||
			strings.HasPrefix(key, "source.") && (strings.HasSuffix(key, ".registry") || strings.HasSuffix(key, ".git")) {
			f.places = append(f.places, strings.Trim(value, `"'`))
		}
	}
	for _, entry := range os.Environ() {
		if name, value, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "CARGO_REGISTRIES_") && strings.HasSuffix(name, "_INDEX") {
			f.places = append(f.places, value)
		}
	}
	if f.err == nil && !replaced {
		f.notes = append(f.notes, "cargo does not name its built-in registry; a denial or --learn will")
	}
	return f
}

func askApt(r runner) finding {
	out, err := r.output("indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	return finding{places: strings.Fields(out), err: err}
}
