# docker build --tag evenkeel:0.2.0 .

FROM rust:1.95-bookworm AS build
WORKDIR /src
# The crates reach the examples, the policies and the interfaces through symbolic links, so they need the whole tree.
COPY . .
RUN cargo build --locked --release --package evenkeel --bin evenkeel
# The image gets the program, the libraries that it loads, the public CAs, and the licences of all three.
RUN install -D --strip target/release/evenkeel image/usr/local/bin/evenkeel \
    && install -D --mode=644 --target-directory=image/usr/share/doc/evenkeel LICENSE-APACHE LICENSE-MIT \
    && cp --parents --dereference --target-directory=image \
        $(ldd target/release/evenkeel | grep -o '/[^ ]*') \
        /etc/ssl/certs/ca-certificates.crt \
        /usr/share/doc/libc6/copyright /usr/share/doc/libgcc-s1/copyright /usr/share/doc/ca-certificates/copyright \
    && echo 'hosts: files dns' >image/etc/nsswitch.conf \
    && echo 'evenkeel:x:65532:65532::/var/lib/evenkeel:/nonexistent' >image/etc/passwd \
    && mkdir empty

# No shell is needed: the host compiles an upload by starting itself again, through /proc/self/exe.
FROM scratch
COPY --from=build /src/image /
# A new volume takes its owner from this directory.
COPY --from=build --chown=65532:65532 /src/empty /var/lib/evenkeel
ENV PATH=/usr/local/bin EVENKEEL_DATA_DIR=/var/lib/evenkeel
VOLUME /var/lib/evenkeel
# With no /tmp, SQLite puts its temporary files in the working directory.
WORKDIR /var/lib/evenkeel
# Kubernetes can tell that a user is not root only from a number.
USER 65532:65532
EXPOSE 7233 7280
ENTRYPOINT ["evenkeel"]
CMD ["--help"]
