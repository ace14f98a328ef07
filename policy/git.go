package policy

import (
	"slices"
	"strings"
)

const branchPrefix = "refs/heads/"

// A gitRequest is what the URL of a request says that it does to a repository.
type gitRequest struct {
	repository *request  // with the repository's path alone
	operation  Operation // as far as the URL tells
	format     Format    // of the body that tells the rest, if any
	odd        bool      // git would not write it so, but some server might take it all the same
}

// gitOf returns nil for a request that is none of git's.
func gitOf(q *request) *gitRequest {
	for i, path := range q.paths {
		if lower := strings.ToLower(path); !slices.ContainsFunc([]string{"/git", "/info", "/objects/", "/head"}, func(word string) bool {
			return strings.Contains(lower, word)
		}) {
			continue // as most requests do
		}
		for j, path := range []string{path, loosely(path)} {
			repository, g := gitRoute(q, path)
			if g == nil {
				continue
			}
			g.odd = g.odd || i+j > 0 || len(q.Overrides) > 0 || q.isRead() && q.NotPlain
			if g.odd && g.operation.Kind == GitPush {
				g.operation.Handshake, g.format = false, FormatPush
			}
			g.repository = &request{Request: Request{Path: trimGit(repository)}}
			g.repository.escaped = normalEscapes(g.repository.Path)
			g.repository.paths, _ = readings(g.repository.Path)
			return g
		}
	}
	return nil
}

// gitRoute knows the URLs of gitprotocol-http(5), the dumb protocol's among them, and those of git LFS.
func gitRoute(q *request, path string) (repository string, g *gitRequest) {
	const fetchService, pushService = "git-upload-pack", "git-receive-pack"
	fetch := func(usual bool) *gitRequest { return &gitRequest{operation: Operation{Kind: GitFetch}, odd: !usual} }
	push := func(usual bool) *gitRequest {
		return &gitRequest{operation: Operation{Kind: GitPush, Handshake: true}, odd: !usual}
	}
	reads := q.isRead() && !q.NotPlain
	posts := q.Method == "POST" && !q.HasQuery
	namesPush := strings.Contains(strings.ToLower(decode(q.Query)), pushService)
	end := max(strings.LastIndexByte(path, '/'), 0)
	directory, last := path[:end], strings.TrimPrefix(path[end:], "/")

	switch {
	case !reads && (strings.HasPrefix(last, pushService) || last == fetchService && namesPush):
		if g = push(posts && last == pushService); q.NotPlain {
			g.operation.Handshake, g.format = false, FormatPush
		}
		return directory, g
	case !reads && last == fetchService:
		return directory, fetch(posts)
	case last == "refs" && strings.HasSuffix(directory, "/info"):
		if repository = strings.TrimSuffix(directory, "/info"); namesPush {
			return repository, push(reads && q.Query == "service="+pushService)
		}
		return repository, fetch(reads && (!q.HasQuery || q.Query == "service="+fetchService))
	}
	for _, marker := range []string{"/info/lfs/", "/gitlab-lfs/"} {
		repository, rest, ok := strings.Cut(path, marker)
		switch {
		case !ok:
		case reads:
			return repository, fetch(true)
		case rest == "locks/verify":
			return repository, push(posts)
		case rest == "objects/batch":
			return repository, &gitRequest{operation: Operation{Kind: GitPush}, format: FormatLFS, odd: !posts}
		case rest == "verify" || strings.HasPrefix(rest, "objects"):
			usual := q.Method == "PUT" && isObjectPath(rest) || q.Method == "POST" && last == "verify"
			return repository, &gitRequest{operation: Operation{Kind: GitPush}, odd: !usual}
		}
	}
	if i := strings.LastIndex(path, "/objects/"); reads && i >= 0 && isObjectPath(path[i+1:]) {
		return path[:i], fetch(!q.HasQuery)
	}
	if reads && last == "HEAD" {
		return directory, fetch(!q.HasQuery)
	}
	return "", nil
}

// isObjectPath reports whether a path that starts with objects/ names an object, a pack or a list of them.
func isObjectPath(path string) bool {
	rest := strings.TrimPrefix(path, "objects/")
	return len(rest) > 40 && strings.Trim(rest, "0123456789abcdef/") == "" || strings.HasPrefix(rest, "pack/pack-") ||
		slices.Contains([]string{"info/packs", "info/alternates", "info/http-alternates"}, rest)
}

// trimGit returns the path of a repository without its .git. git's own server finds one repository as shop, shop.git
// and shop.git/.git.
func trimGit(path string) string {
	for {
		shorter := strings.TrimSuffix(strings.TrimSuffix(path, "/"), ".git")
		if shorter == path {
			return path
		}
		path = shorter
	}
}

// matchesRepository is matchesPath for a git rule.
func (r *rule) matchesRepository(q *request, broadly bool) bool {
	if q.git == nil || q.git.odd && !broadly {
		return false
	}
	at := q.git.repository
	if r.matchesSpelling(at, broadly) {
		return true
	}
	if !broadly {
		// GitHub ignores the case of owners and names. On another host they may be two repositories.
		return r.host.name == "github.com" && r.path != "" && matchGlob(strings.ToLower(r.path), strings.ToLower(at.escaped), '/')
	}
	return slices.ContainsFunc(at.paths, func(path string) bool { return r.matchesLoosely(trimGit(loosely(path))) })
}

// matchesRef reports whether one of the patterns of ref= takes in a ref.
func matchesRef(patterns, ref string) bool {
	for pattern := range strings.SplitSeq(patterns, ",") {
		if pattern = decode(pattern); !strings.HasPrefix(pattern, "refs/") {
			pattern = branchPrefix + pattern
		}
		if matchGlob(pattern, ref, '/') {
			return true
		}
	}
	return false
}

// pushGuard joins the denies of a host that has a git-push rule. No request has its method, but it sends all of the host's
// web ports through the gate, where only git-push rules then admit a push.
var pushGuard = &rule{target: target{host: host{kind: hostAny}}, methods: []string{" "}}

func (v *view) guardsPushes() bool {
	hasPush := func(g *group) bool { return g.hasPush }
	return slices.ContainsFunc(v.names, hasPush) || slices.ContainsFunc(v.addresses, hasPush)
}
