#ifndef RANKFOLD_COMMON_LOCAL_TOKEN_H_
#define RANKFOLD_COMMON_LOCAL_TOKEN_H_

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// How a client finds the token of a server that the same user has started on
// loopback. The server writes it to a file named after each address that it has
// bound, and locks that file for as long as it holds the address.
// client/python/rankfold/_local_token.py reads the same files.
namespace rankfold {

// ~/.rankfold/tokens/HOSTNAME, since machines may share a home directory.
std::filesystem::path LocalTokenDirectory();

// Nothing unless the file is this user's alone and its server is running. Once
// a server has ended, another user may have its port.
std::optional<std::string> ReadLiveToken(const std::filesystem::path& path);

struct LocalServer {
  bool operator==(const LocalServer&) const = default;

  // Numeric. `localhost` has two addresses, and the server may hold just one.
  std::string address;
  std::string token;
};

// The running server of this user's that `address` names, if there is one.
std::optional<LocalServer> FindLocalServer(std::string_view address);

}  // namespace rankfold

#endif  // RANKFOLD_COMMON_LOCAL_TOKEN_H_
