package rollmesh

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

var tcpAddress = regexp.MustCompile(`^(tls://)?(\[?([^/]+?)\]?:\d+)$`)

func connect(address, token string, options ...grpc.DialOption) (*grpc.ClientConn, error) {
	quickBackoff := backoff.DefaultConfig
	quickBackoff.BaseDelay, quickBackoff.MaxDelay = retryDelay, time.Second
	options = append(options,
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: quickBackoff, MinConnectTimeout: 20 * time.Second}),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: time.Minute}),
	)
	transport := insecure.NewCredentials()
	if strings.HasPrefix(address, "unix:") {
		return grpc.NewClient(address, append(options, grpc.WithTransportCredentials(transport))...)
	}

	match := tcpAddress.FindStringSubmatch(address)
	if match == nil {
		return nil, fmt.Errorf("%q is not a gRPC address: use HOST:PORT, tls://HOST:PORT or unix:PATH", address)
	}
	isTLS, target, host := match[1] != "", match[2], match[3]
	var err error
	if isTLS {
		if transport, err = tlsCredentials(); err != nil {
			return nil, fmt.Errorf("reading ROLLMESH_TLS_CA: %w", err)
		}
	}
	if token = cmp.Or(token, os.Getenv("ROLLMESH_TOKEN")); token == "" {
		if token, err = storedToken(host); err != nil {
			return nil, fmt.Errorf("reading the token: %w", err)
		}
	}
	if token != "" {
		options = append(options, grpc.WithPerRPCCredentials(bearer(token)))
	}
	// Passed through, so that each reconnection looks the name up again.
	return grpc.NewClient("passthrough:///"+target, append(options, grpc.WithTransportCredentials(transport))...)
}

func tlsCredentials() (credentials.TransportCredentials, error) {
	if authority := os.Getenv("ROLLMESH_TLS_CA"); authority != "" {
		return credentials.NewClientTLSFromFile(authority, "")
	}
	return credentials.NewTLS(&tls.Config{}), nil
}

// storedToken gives this machine's own token to another machine only when its file is named.
func storedToken(host string) (string, error) {
	path := os.Getenv("ROLLMESH_TOKEN_FILE")
	if path == "" {
		if host != "localhost" && !net.ParseIP(host).IsLoopback() {
			return "", nil
		}
		config := cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(os.Getenv("HOME"), ".config"))
		path = filepath.Join(config, "rollmesh", "token")
	}
	token, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return strings.TrimSpace(string(token)), err
}

type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
