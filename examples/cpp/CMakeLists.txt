cmake_minimum_required(VERSION 3.25)
project(softmax LANGUAGES CXX)

find_package(braze 0.1 REQUIRED)
add_executable(softmax softmax.cpp)
target_link_libraries(softmax PRIVATE braze::braze)
