package trust

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agentwall/internal/jail/view"
	"agentwall/internal/linux/envlist"
	"agentwall/internal/linux/rundir"
)

// A File is laid over the file system of one wall.
type File = view.Overlay

// Where a wall finds what has no usual place.
const (
	trustDir   = rundir.Path + "/trust"
	bundlePath = trustDir + "/bundle.pem" // the user's roots and the gate's
	extraPath  = trustDir + "/extra.pem"  // those of them that the system lacks
	javaPath   = trustDir + "/cacerts"
	nssPath    = trustDir + "/nssdb"
)

// Install returns the files and the variables, as KEY=value, that make a command's programs trust a's root beside
// what they trusted before. roots is from UserRoots, and environ and home are the command's. It changes nothing, and
// opens no path that the user chose.
func Install(a *Authority, roots []byte, environ []string, home string) (files []File, env []string, err error) {
	return install("/", a, roots, environ, home)
}

// install looks for the system's files below top.
func install(top string, a *Authority, roots []byte, environ []string, home string) (files []File, env []string, err error) {
	root := a.RootPEM()
	var known certSet
	for _, path := range resolve(top, systemBundles()) {
		bundle := readFile(path)
		known.add(bundle)
		files = append(files, File{Path: path, Data: joinPEM(bundle, root)})
	}
	system := known.list
	extra := append(known.add(roots), a.root.Raw)
	files = append(files, File{Path: bundlePath, Data: joinPEM(roots, root)}, File{Path: extraPath, Data: encodePEM(extra)})

	env = []string{nodeVariable + "=" + extraPath}
	for _, name := range bundleVariables() {
		env = append(env, name+"="+bundlePath)
	}
	for _, name := range overridingVariables() {
		if envlist.Get(environ, name) != "" {
			env = append(env, name+"="+bundlePath)
		}
	}

	everything := func() []byte { return extendJKS(nil, slices.Concat(system, extra)) }
	for _, path := range resolve(top, javaStores()) {
		if store := readFile(path); isJKS(store) {
			files = append(files, File{Path: path, Data: extendJKS(store, extra)})
		} else {
			files = append(files, File{Path: path, Data: everything()})
		}
	}
	if options, needed := javaOptions(environ); needed {
		files, env = append(files, File{Path: javaPath, Data: everything()}), append(env, options)
	}

	browsers, err := browserFiles(top, a, environ, home)
	if err != nil {
		return nil, nil, fmt.Errorf("make the browsers' trust store: %w", err)
	}
	return append(files, browsers...), env, nil
}

func joinPEM(first, second []byte) []byte {
	if len(first) > 0 && first[len(first)-1] != '\n' {
		return slices.Concat(first, []byte("\n"), second)
	}
	return slices.Concat(first, second)
}

// javaOptions points a runtime that the user installed at a store of ours. It is kept for that case because Java
// prints a line whenever the variable is set.
func javaOptions(environ []string) (variable string, needed bool) {
	const name, property = "JAVA_TOOL_OPTIONS", "-Djavax.net.ssl.trustStore="
	home, options := envlist.Get(environ, "JAVA_HOME"), envlist.Get(environ, name)
	if home == "" || strings.HasPrefix(home, "/usr/lib/jvm/") || strings.Contains(options, property) {
		return "", false
	}
	return name + "=" + strings.TrimSpace(options+" "+property+javaPath), true
}

// browserFiles serves Chromium twice over: a managed policy, which holds under any HOME, and an NSS token, which is
// all that the headless shell reads.
func browserFiles(top string, a *Authority, environ []string, home string) ([]File, error) {
	var files []File
	for _, dir := range []string{"/etc/chromium", "/etc/chromium-browser", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"} {
		// Adding an entry to /etc itself would take a mount for each of its others.
		if dir = filepath.Join(top, dir); exists(dir) || filepath.Base(filepath.Dir(dir)) == "opt" && exists(filepath.Dir(dir)) {
			files = append(files, managedPolicy(dir+"/policies/managed", a.root.Raw)...)
		}
	}
	if !filepath.IsAbs(home) {
		return files, nil
	}

	cert9, key4, err := nssDatabase(a.root)
	if err != nil {
		return nil, err
	}
	files = append(files, File{Path: nssPath + "/cert9.db", Data: cert9}, File{Path: nssPath + "/key4.db", Data: key4})
	// Every version prefers this directory if it exists. Where the user has no database in it, the wall gets a
	// private one, which also opens the one that newer versions may have made elsewhere.
	dir, tokens := filepath.Join(home, ".pki/nssdb"), []string{nssPath}
	if !exists(dir + "/pkcs11.txt") {
		files = append(files, File{Path: dir, Dir: true, Writable: true, Optional: true})
		data := envlist.Get(environ, "XDG_DATA_HOME")
		if !filepath.IsAbs(data) {
			data = filepath.Join(home, ".local/share")
		}
		if newer := filepath.Join(data, "pki/nssdb"); exists(newer+"/cert9.db") && !strings.ContainsAny(newer, "'\\\n") {
			tokens = append(tokens, newer)
		}
	}
	return append(files, File{Path: dir + "/pkcs11.txt", Data: nssModules(tokens), Writable: true, Optional: true}), nil
}

// managedPolicy adds root to the CACertificates policy in dir. Chromium takes a policy from the last file that sets it,
// so ours sorts last and repeats the administrator's roots. Where it cannot read those it gives way, and the NSS token
// alone serves.
func managedPolicy(dir string, root []byte) []File {
	var roots []string
	entries, _ := os.ReadDir(dir) // it need not exist
	for _, entry := range entries {
		text := readFile(filepath.Join(dir, entry.Name()))
		if !bytes.Contains(text, []byte(`"CACertificates"`)) {
			continue
		}
		var theirs struct{ CACertificates []string }
		if json.Unmarshal(text, &theirs) != nil {
			return nil
		}
		roots = theirs.CACertificates
	}
	list, _ := json.Marshal(append(roots, base64.StdEncoding.EncodeToString(root))) // strings always encode
	return []File{{Path: dir + "/zzz-agentwall.json", Data: fmt.Appendf(nil, "{\"CACertificates\":%s}\n", list), Optional: true}}
}

// PrepareHome makes ~/.pki, empty, if it is missing. A wall cannot add an entry to the home directory, and needs one
// there to show Chromium's headless shell the gate's root. Call it as the user, before a wall that may gate TLS.
func PrepareHome(home string) {
	if filepath.IsAbs(home) {
		_ = os.Mkdir(filepath.Join(home, ".pki"), 0o700) // where this fails, the browser cannot keep a database either
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
